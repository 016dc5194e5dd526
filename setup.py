"""Packaging. The kernels are compiled here if torch can be seen, and else at first use."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from setuptools import Distribution, find_namespace_packages, find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
BUILDS_AHEAD = all(importlib.util.find_spec(name) for name in ("torch", "ninja", "pybind11"))


def installed_or(usual: str, *variants: str) -> str:
    """A package's variants share a module and break each other, so one that is there stays."""
    for name in variants:
        try:
            importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        return name
    return usual


OPENCV = installed_or(
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
ONNX_RUNTIME = installed_or("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino")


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
        *(
            f"darknetpy.{name}"
            for name in find_namespace_packages(include=[f"{s}*" for s in SHIPPED])
        ),
    ],
    package_dir={f"darknetpy.{name}": name for name in SHIPPED},
    package_data={"": ["*.h", "*.cpp", "*.cu", "*.cuh", "*.cfg", "*.names", "*.html", "py.typed"]},
    install_requires=[
        "torch>=2.11",
        "numpy>=1.23",
        f"{OPENCV}>=4.6",
        "pybind11>=2.12",
        "ninja>=1.11",
        "setuptools",  # torch's extension builder imports it
        "av>=14.1",  # reads and writes video
        "chardet>=7.7",
        "filelock",
        "matplotlib>=3.6",
        "onnx>=1.14",
        f"{ONNX_RUNTIME}>=1.16",  # `export` checks its file there
        "pillow",
        "psutil",
        "pycocotools>=2.0.8",
        "PyYAML>=6",  # `init` reads class names from an export's data.yaml
        "tqdm",
    ],
    cmdclass={"build_py": BuildWithKernels},
    distclass=MaybeBinary,
)
