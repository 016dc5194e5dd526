"""What AlexeyAB's darknet.py had until 2020, and pjreddie's still has: float scores, best first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from darknetpy.compat import c_network, script_helpers
from darknetpy.compat.c_types import IMAGE, METADATA, Floats, floats_at, image_of
from darknetpy.compat.c_values import AnyPath, as_path, wrong_argument
from darknetpy.compat.handle import NetworkHandle
from darknetpy.data.media.images import read_image
from darknetpy.errors import DarknetError


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    try:
        return (ctype * len(values))(*values)
    except TypeError as error:
        raise DarknetError(
            f"c_array takes a ctypes type and a list of its values ({error})"
        ) from None


def array_to_image(arr: np.ndarray) -> tuple[IMAGE, Floats]:
    """Return an IMAGE of (height, width, channels) values from 0 to 255, and its floats."""
    if not isinstance(arr, np.ndarray):
        raise wrong_argument("arr", arr, "a NumPy array")
    if arr.ndim != 3 or not arr.size or arr.dtype.kind not in "uif":
        raise DarknetError(f"arr takes (height, width, channels) of numbers, not {arr.shape}")
    image = image_of(np.divide(arr.transpose(2, 0, 1), 255, dtype=np.float32))
    return image, floats_at(image.data, (arr.size,))


def names_of(meta: METADATA) -> list[bytes]:
    if not isinstance(meta, METADATA):
        raise wrong_argument("meta", meta, "what load_meta gave")
    return [meta.names[class_id] for class_id in range(meta.classes)]


def ranked_classes(net: NetworkHandle, names: Sequence[str], im: IMAGE) -> list[tuple[str, float]]:
    scores = c_network.predict_image(net, im)
    return sorted(zip(names, scores, strict=False), key=lambda row: -row[1])


def illustrated(
    imagePath: AnyPath, rows: Sequence[script_helpers.Scored], show: object
) -> dict[str, Any]:
    """Print the rows and return `performDetect`'s dict, with boxes from red to green by score."""
    picture, captions = read_image(as_path("imagePath", imagePath)), []
    print(f"*** {len(rows)} Results, color coded by confidence ***")
    for name, score, box in rows:
        captions.append(f"{name}: {round(100 * score):.1f}%")
        print(captions[-1])
        corners = script_helpers.bbox2points(box)
        colour = int(255 * (1 - score**2)), int(255 * score**2), 0
        cv2.rectangle(picture, corners[:2], corners[2:], colour, 3)
    if show:
        from matplotlib import pyplot

        pyplot.imshow(picture)
        pyplot.show()
    return {"detections": rows, "image": picture, "caption": "\n<br/>".join(captions)}
