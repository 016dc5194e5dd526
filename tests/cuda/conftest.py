import functools
import os
from contextlib import closing

import pytest
import torch
from filelock import FileLock

from darknetpy.ops.runtime import native
from darknetpy.selftest.samples import SAMPLES
from emulation import CAN_EMULATE, Build, Emulator
from pretend_gpu import pretend_gpu


def _build_once(sanitizer, tmp_path_factory):
    """Workers of pytest-xdist share one build."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / sanitizer
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        return Build(sanitizer, folder)


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """`builds(sanitizer)` is the emulated CUDA library under "address" or "thread"."""
    if not CAN_EMULATE:
        pytest.skip("the emulation of CUDA needs g++ on x86-64 Linux")
    return functools.cache(lambda sanitizer: _build_once(sanitizer, tmp_path_factory))


@pytest.fixture
def emulator(builds):
    with closing(Emulator(builds("address").program)) as running:
        yield running


@pytest.fixture
def on_emulator(emulator, monkeypatch):
    """Every op that has a CUDA kernel runs that, emulated, on CPU tensors."""
    assert native.library("cpu")
    for op in SAMPLES:
        if "cuda" in op.devices:
            monkeypatch.setattr(op, "run_native", emulator.run(op))
            monkeypatch.setattr(op, "devices", ("cpu", "cuda"))
    return emulator


@pytest.fixture(params=["pretended", "real"])
def gpu(request, monkeypatch):
    """A device with CUDA graphs: the CPU with pretended ones, then a card if there is one."""
    if request.param == "pretended":
        pretend_gpu(monkeypatch)
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    assert native.library("cuda"), "the CUDA library did not build"
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return torch.device("cuda", 0)


@pytest.fixture
def gpu_with_kernels(gpu, request):
    """The same, with the CUDA kernels emulated where the GPU is pretended."""
    if gpu.type == "cpu":
        request.getfixturevalue("on_emulator")
    return gpu
