"""Whether there is a GPU is asked of the driver, so that a machine without one needs no torch."""

import ctypes
import importlib.util
import sys
from types import SimpleNamespace

import pytest

from darknetpy.errors import DarknetError
from darknetpy.model import devices


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """`driver(status)` is one whose cuInit returns that; None is no driver. Torch cannot load."""
    spec = SimpleNamespace(origin=str(tmp_path / "__init__.py"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: spec)
    monkeypatch.setattr(devices, "sys", SimpleNamespace(modules={}))
    monkeypatch.setitem(sys.modules, "torch", None)

    def install(status):
        def load(name):
            if status is None:
                raise OSError(name)
            return SimpleNamespace(cuInit=lambda flags: status)

        monkeypatch.setattr(ctypes, "CDLL", load)

    return install


@pytest.mark.parametrize("status", [None, 100])
def test_no_driver_or_no_card_means_the_cpu(driver, status):
    driver(status)
    assert devices.find_device(None) == (devices.CPU, "the CPU, because CUDA finds no GPU")
    with pytest.raises(DarknetError, match="GPU 1 was asked for, but CUDA finds no GPU"):
        devices.find_device("cuda:1")


@pytest.mark.parametrize("status", [0, 803])
def test_a_card_or_a_faulty_driver_is_left_to_torch(driver, status):
    driver(status)
    assert devices.find_device("cpu")[0] == devices.CPU
    with pytest.raises(ImportError, match="torch"):
        devices.find_device(None)


def test_a_torch_for_rocm_is_asked_though_there_is_no_cuda_driver(driver, tmp_path):
    driver(None)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libtorch_hip.so").touch()
    with pytest.raises(ImportError, match="torch"):
        devices.find_device(None)
