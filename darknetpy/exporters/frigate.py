"""The settings under which Frigate reads an export in YOLOv8's layout."""

from __future__ import annotations

from pathlib import Path

import yaml

from darknetpy.model.model import Model


def frigate_settings(model: Model, path: Path) -> str | None:
    """Return the `model` section as YAML, or None for a model that takes no colour pictures.

    By default Frigate expects an SSD of 320x320, with COCO's classes and bytes in NHWC order.
    """
    channels, height, width = model.spec.net.shape
    if channels != 3:
        return None
    settings = {
        "path": f"/config/model_cache/{path.name}",
        "model_type": "yolo-generic",
        "width": width,
        "height": height,
        "input_tensor": "nchw",
        "input_dtype": "float",
        "input_pixel_format": "rgb",
        "labelmap": dict(enumerate(model.class_names)),
    }
    return yaml.safe_dump(
        {"model": settings}, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
