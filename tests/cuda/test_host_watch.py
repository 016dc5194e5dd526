"""The ops that keep work out of a CUDA graph are noticed."""

import pytest
import torch

from darknetpy.ops.cuda.host_watch import HostWatch


@pytest.mark.parametrize(
    ("work", "device", "noticed"),
    [
        (lambda x: x.sum().item(), "cpu", True),
        (lambda x: x.nonzero(), "cpu", True),
        (lambda x: x[x > 0], "cpu", True),
        (lambda x: x.new_tensor([1.0]), "cpu", True),
        (lambda x: torch.ones(3).to(x.device), "meta", True),
        (lambda x: x.copy_(torch.ones(())), "meta", True),
        (lambda x: x[torch.arange(2)], "meta", True),
        (lambda x: x[torch.arange(2, device=x.device)] * torch.ones(()), "meta", False),
        (lambda x: torch.ones(3).sum().item(), "meta", False),
    ],
)
def test_the_watch_notices_what_needs_the_host(work, device, noticed):
    x = torch.ones(3, device=device)
    with HostWatch(x.device) as watch:
        work(x)
    assert bool(watch.found) == noticed
