"""Packaging. The kernels are compiled here if torch can be seen, and else at first use."""

from __future__ import annotations

import ctypes
import importlib.metadata
import importlib.util
import platform
import re
import site
import sys
from pathlib import Path

from setuptools import Distribution, find_namespace_packages, find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
OLDEST_TORCH = 2, 11
# Some releases leave nvcc's own parts unpinned, unless they are named too.
NVCC = "cuda-toolkit[nvcc,nvvm,crt,cccl]"
BUILDS_AHEAD = all(importlib.util.find_spec(name) for name in ("torch", "ninja", "pybind11"))


def installed(name: str) -> importlib.metadata.Distribution | None:
    """The package of this name in the environment that is being installed into."""
    # pip's isolation takes the environment's own folders off sys.path, but still runs its Python.
    folders = [*sys.path, *site.getsitepackages()]
    if site.ENABLE_USER_SITE or sys.prefix == sys.base_prefix:
        folders.append(site.getusersitepackages())
    return next(iter(importlib.metadata.distributions(name=name, path=folders)), None)


def installed_or(usual: str, *variants: str) -> str:
    """A package's variants share a module and break each other, so one that is there stays."""
    return next(filter(installed, variants), usual)


def cuda_compiler() -> list[str]:
    """nvcc from PyPI, where torch is or will be for CUDA 13. PyPI has none for CUDA 12."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return []
    torch = installed("torch")
    if torch is None or tuple(map(int, re.findall(r"\d+", torch.version)[:2])) < OLDEST_TORCH:
        return [NVCC]  # in the version that the torch which pip brings will pin
    # The very version that this torch pins, so that pip has no cause to replace either.
    pin = re.search(
        r"^cuda-toolkit\b[^;=]*==\s*((\d+)[\d.*]*)", "\n".join(torch.requires or ()), re.M
    )
    return [f"{NVCC}=={pin[1]}"] if pin and int(pin[2]) >= 13 else []


def has_desktop_libraries() -> bool:
    """Whether `opencv-python`, which can open windows, would load. On a server it does not."""
    try:
        for library in ("libGL.so.1", "libglib-2.0.so.0") if sys.platform == "linux" else ():
            ctypes.CDLL(library)
    except OSError:
        return False
    return True


OPENCV = installed_or(
    "opencv-python" if has_desktop_libraries() else "opencv-python-headless",
    "opencv-python-headless",
    "opencv-contrib-python-headless",
    "opencv-contrib-python",
    "opencv-python",
)
ONNX_RUNTIME = installed_or(
    "onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-rocm"
)


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        if not BUILDS_AHEAD or self.editable_mode:
            return
        sys.path.insert(0, str(ROOT))
        from darknetpy.ops.runtime import build, recipes

        folder = Path(self.build_lib, "darknetpy", build.PREBUILT).resolve()
        folder.mkdir(exist_ok=True)
        try:
            build.build(recipes.cpu_ops(build.build(recipes.CPU, folder)), folder)
        except build.BuildError as error:
            self.warn(f"The kernels will be compiled at first use instead, because {error}.")


class MaybeBinary(Distribution):
    def has_ext_modules(self) -> bool:
        return BUILDS_AHEAD


SHIPPED = ("csrc", "cfg")  # top-level folders that are installed inside the package

setup(
    packages=[
        *find_packages(include=["darknetpy*"]),
        *(f"darknetpy.{top}" for top in SHIPPED),
        # A search of the whole checkout would follow links, such as Wine's to the root of the disk.
        *(f"darknetpy.{top}.{name}" for top in SHIPPED for name in find_namespace_packages(top)),
    ],
    package_dir={f"darknetpy.{name}": name for name in SHIPPED},
    package_data={"": ["*.h", "*.cpp", "*.cu", "*.cuh", "*.cfg", "*.names", "*.html", "py.typed"]},
    install_requires=[
        "torch>={}.{}".format(*OLDEST_TORCH),
        *cuda_compiler(),
        "numpy>=1.23",
        f"{OPENCV}>=4.6",
        "pybind11>=2.12",
        "ninja>=1.11",
        "setuptools>=65",  # torch's extension builder imports it
        'ziglang>=0.16; sys_platform == "win32"',  # a clang, so that Visual Studio is not needed
        "av>=14.1",  # reads and writes video
        "certifi>=2023.7.22",  # the authorities that https video is verified against
        "chardet>=7.7",
        "filelock>=3.12",
        "jinja2>=3.1",  # for the review page
        "lxml>=5",  # reads XML in encodings that the standard library refuses
        "matplotlib>=3.6",
        "onnx>=1.14",
        f"{ONNX_RUNTIME}>=1.16",  # `export` checks its file there
        "pillow>=10.1",
        "pooch>=1.7",  # downloads official weights
        "psutil>=5.9",
        "pycocotools>=2.0.8",
        "PyYAML>=6",  # `init` reads class names from an export's data.yaml
        "requests>=2.33",  # whose errors that download explains
        "tqdm>=4.64",
    ],
    cmdclass={"build_py": BuildWithKernels},
    distclass=MaybeBinary,
)
