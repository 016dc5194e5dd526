"""Darknet's numbers, files and command line, on PyTorch.

The names in `__all__` and the module `darknet` are the public API. All else may change between
releases.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from darknetpy.errors import DarknetError
from darknetpy.optional import explaining_imports

if TYPE_CHECKING:
    from darknetpy.api.calibration import CalibrationReport, calibrate
    from darknetpy.api.classifier import Classification, Classifier
    from darknetpy.api.dataset import Dataset
    from darknetpy.api.detections import Detection, Detections
    from darknetpy.api.detector import Detector
    from darknetpy.api.evaluation import evaluate
    from darknetpy.api.export import export
    from darknetpy.api.labelling import Prelabels, label
    from darknetpy.api.network import Network, load
    from darknetpy.api.project_check import check
    from darknetpy.api.project_report import CheckReport
    from darknetpy.api.projects import Project, init
    from darknetpy.api.shrinking import ShrinkReport, shrink
    from darknetpy.api.training import TrainingResult, train
    from darknetpy.evaluation.evaluation import Evaluation
    from darknetpy.exporters.options import ExportResult

__all__ = [
    "CalibrationReport",
    "CheckReport",
    "Classification",
    "Classifier",
    "DarknetError",
    "Dataset",
    "Detection",
    "Detections",
    "Detector",
    "Evaluation",
    "ExportResult",
    "Network",
    "Prelabels",
    "Project",
    "ShrinkReport",
    "TrainingResult",
    "calibrate",
    "check",
    "evaluate",
    "export",
    "init",
    "label",
    "load",
    "shrink",
    "train",
]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "CalibrationReport": "darknetpy.api.calibration",
    "CheckReport": "darknetpy.api.project_report",
    "Classification": "darknetpy.api.classifier",
    "Classifier": "darknetpy.api.classifier",
    "Dataset": "darknetpy.api.dataset",
    "Detection": "darknetpy.api.detections",
    "Detections": "darknetpy.api.detections",
    "Detector": "darknetpy.api.detector",
    "Evaluation": "darknetpy.evaluation.evaluation",
    "ExportResult": "darknetpy.exporters.options",
    "Network": "darknetpy.api.network",
    "Prelabels": "darknetpy.api.labelling",
    "Project": "darknetpy.api.projects",
    "ShrinkReport": "darknetpy.api.shrinking",
    "TrainingResult": "darknetpy.api.training",
    "calibrate": "darknetpy.api.calibration",
    "check": "darknetpy.api.project_check",
    "evaluate": "darknetpy.api.evaluation",
    "export": "darknetpy.api.export",
    "init": "darknetpy.api.projects",
    "label": "darknetpy.api.labelling",
    "load": "darknetpy.api.network",
    "shrink": "darknetpy.api.shrinking",
    "train": "darknetpy.api.training",
}


def _resolve(name: str) -> Any:
    with explaining_imports():
        if name == "darknet":
            return importlib.import_module("darknetpy.darknet")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'darknetpy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})


if not TYPE_CHECKING:  # which lets a type checker see a mistyped name
    __getattr__ = _resolve
