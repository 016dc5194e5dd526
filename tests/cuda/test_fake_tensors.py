"""Tensors without values show stray devices and reads by the host in the GPU's Python path."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from darknetpy.data.stream import Batch
from darknetpy.infer.backends import cuda_choice
from darknetpy.infer.backends.cuda import CudaPlan
from darknetpy.infer.graph import lower
from darknetpy.infer.passes import optimise
from darknetpy.layers.context import Context
from darknetpy.model.module import Network
from darknetpy.model.spec import read_spec
from darknetpy.ops.cuda import graph as cuda_graph
from darknetpy.ops.cuda.host_watch import HostWatch
from darknetpy.ops.nms import nms
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.registry import Op
from small_networks import Trainer
from support import ROOT

META, GPU = torch.device("meta"), torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def kernels_everywhere(monkeypatch):
    monkeypatch.setattr(native, "runs", lambda op, device: True)
    monkeypatch.setattr(cuda_graph, "has_graphs", lambda device: False)


def shipped_network(name, device):
    overrides = {"batch": "4", "subdivisions": "2", "width": "64", "height": "64"}
    with torch.device(device):
        return Network(read_spec(ROOT / "cfg" / f"{name}.cfg", overrides))


# Backward passes of fake CUDA tensors need a driver, so these are meta tensors.
@pytest.mark.parametrize(
    ("name", "fast"),
    [("yolov4-tiny", False), ("yolov7-tiny", False), ("yolov2-tiny", True), ("darknet19", False)],
)
def test_a_training_step_stays_on_the_device(name, fast, monkeypatch):
    monkeypatch.setattr(Op, "is_native", lambda op, device: "cuda" in op.devices)
    network = shipped_network(name, META)
    trainer = Trainer(network, fast=fast)
    truths = torch.empty((4, 9, 5) if network.spec.heads else (4, 1000), device=META)
    batch = Batch(torch.empty(4, 64, 64, 3, dtype=torch.uint8, device=META), truths)
    with HostWatch(META) as watch:
        assert trainer.train(batch).device == META
    assert watch.found == []


@pytest.mark.skipif(not torch.version.cuda, reason="this torch was not built for CUDA")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_detection_stays_on_a_fake_gpu(precision, monkeypatch):
    monkeypatch.setattr(native, "runs", lambda op, device: op != "tensor_core_convolution")
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
    monkeypatch.setattr(cuda_choice, "_cache_of", lambda _: None)
    monkeypatch.setattr(cuda_choice, "planar_is_faster", lambda _: True)
    graph = optimise(lower(shipped_network("yolov4-tiny", "cpu")))
    with FakeTensorMode():
        network = shipped_network("yolov4-tiny", GPU).eval()
        plan = CudaPlan(graph, GPU, precision)
        images, frames = torch.empty(2, 3, 64, 64, device=GPU), torch.empty(2, 4, device=GPU)
        with HostWatch(GPU) as watch:
            rows = [
                head.decode(network.layers[head.index], Context((64, 64)), x, frames, 0.25)
                for head, x in zip(network.spec.heads, plan(images), strict=True)
            ]
            kept = nms(torch.cat(rows, 1), 0.45, -1.0)
    assert (kept.shape, kept.device, watch.found) == ((2, 60, 80), GPU, [])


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
