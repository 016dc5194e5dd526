"""The counting behind benchmarks/gpu_parts/traffic.py."""

import pytest
import torch

from benchmarks.gpu_parts.traffic import Trace


@pytest.mark.parametrize(
    ("work", "floats"),
    [
        (lambda x: x + x, 300),
        (lambda x: x[:5].t().view(10, 5), 0),
        (lambda x: x[:5].clone(), 100),
        (lambda x: x.mul_(2), 200),
        (lambda x: x.copy_(x[0].expand(10, 10)), 110),
        (lambda x: torch.add(x, 1, out=torch.empty_like(x)), 200),
        (lambda x: torch.zeros_like(x), 100),
    ],
)
def test_each_input_is_read_once_and_each_result_written_once(work, floats):
    x = torch.empty(10, 10, device="meta")
    with Trace() as trace:
        work(x)
    assert trace.moved.total() == 4 * floats


def test_the_peak_counts_what_autograd_keeps_and_not_what_is_freed():
    def peak(x):
        with Trace() as trace:
            for _ in range(5):
                x = x.exp()
        return trace.peak // x.nbytes

    x = torch.empty(100, device="meta")
    assert (peak(x), peak(x.requires_grad_())) == (2, 5)
