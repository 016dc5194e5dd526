"""What `pip install .` asks for, and what is said when OpenCV's package does not suit a server."""

import ctypes
import os
import runpy
import shutil
import site
import sys

import pytest
import setuptools

from project import ENVIRONMENT, run
from support import ROOT


def requirements(monkeypatch, folder, installed=(), has_gl=True):
    """From setup.py, as pip's isolation runs it: the environment's packages are off sys.path."""
    for name in installed:
        (info := folder / f"{name.replace('-', '_')}-4.10.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 4.10\n")

    def load(name):
        if not has_gl:
            raise OSError(f"{name}: cannot open shared object file")

    given = {}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [path for path in sys.path if "-packages" not in path])
        patch.setattr(site, "getsitepackages", lambda: [str(folder)])
        patch.setattr(site, "getusersitepackages", lambda: str(folder))
        patch.setattr(ctypes, "CDLL", load)
        patch.setattr(setuptools, "setup", given.update)
        runpy.run_path(str(ROOT / "setup.py"))
    return given["install_requires"]


def test_the_search_for_packages_stays_out_of_other_folders(monkeypatch, tmp_path):
    """They may hold links to data sets, or to the whole disk, as a Wine prefix does."""
    for folder in "csrc/cpu/plan", "cfg", "build/prefix":
        (tmp_path / folder).mkdir(parents=True)
    given, listed, scandir = {}, set(), os.scandir
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(setuptools, "setup", given.update)
    monkeypatch.setattr(os, "scandir", lambda at: listed.add(os.path.abspath(at)) or scandir(at))
    runpy.run_path(str(ROOT / "setup.py"))
    wanted = "cfg", "csrc", "csrc.cpu", "csrc.cpu.plan"
    assert sorted(given["packages"]) == [f"darknetpy.{name}" for name in wanted]
    assert str(tmp_path / "csrc/cpu") in listed
    assert str(tmp_path / "build") not in listed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs libGL")
@pytest.mark.parametrize(
    ("installed", "has_gl", "wanted"),
    [
        ([], True, ["opencv-python", "onnxruntime"]),
        ([], False, ["opencv-python-headless", "onnxruntime"]),
        (["opencv-python-headless", "onnxruntime-gpu"], True, None),
        (["opencv-contrib-python", "onnxruntime"], False, None),
    ],
)
def test_an_installed_variant_stays(monkeypatch, tmp_path, installed, has_gl, wanted):
    names = (
        line.partition(">")[0] for line in requirements(monkeypatch, tmp_path, installed, has_gl)
    )
    assert [n for n in names if n.startswith(("opencv", "onnxruntime"))] == (wanted or installed)


PIN = 'Requires-Dist: cuda-toolkit[cublas,cudart]=={}; platform_system == "Linux"\n'


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch come with CUDA")
@pytest.mark.parametrize(
    ("torch", "versions"),
    [
        (None, [""]),
        ("Version: 2.6.0\n", [""]),  # which pip will replace
        ("Version: 2.11.0\n" + PIN.format("13.0.2"), ["==13.0.2"]),
        ("Version: 2.11.0+cu128\n" + PIN.format("12.8.1"), []),
        ("Version: 2.13.0+cpu\n", []),
    ],
)
def test_nvcc_comes_where_torch_is_for_cuda_13(torch, versions, monkeypatch, tmp_path):
    if torch:
        (info := tmp_path / "torch-2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: torch\n{torch}")
    asked = requirements(monkeypatch, tmp_path)
    assert [line.partition("]")[2] for line in asked if "nvcc" in line] == versions


def test_opencv_without_libgl_gets_one_remedy(tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file: No such file', name='cv2')"
    )
    shutil.copy(ROOT / "cfg/yolov4-tiny.cfg", tmp_path / "net.cfg")
    environment = {**ENVIRONMENT, "PYTHONPATH": f"{tmp_path}:{ROOT}"}
    said = run(
        tmp_path, "detect", "net.cfg", "a.weights", "a.jpg", status=1, env=environment
    ).stdout
    (line,) = said.splitlines()
    assert "no libGL.so.1" in line and line.endswith("-headless")
