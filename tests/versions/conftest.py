import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import darknetpy

# Last on the path, so that it gives `benchmarks.shapes` and hides no installed darknetpy.
sys.path.append(str(Path(__file__).parents[2]))


def pytest_report_header():
    found = []
    for name in ("torch", "numpy", "opencv-python", "opencv-python-headless", "av", "onnxruntime"):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            continue
    return [f"darknetpy from {Path(darknetpy.__file__).parent}", ", ".join(found)]
