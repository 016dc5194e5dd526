"""The image functions of Darknet's library."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import numpy as np

from darknetpy.compat.c_types import IMAGE, Floats, image_of, planes_of
from darknetpy.data.media.images import read_image
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import letter_box_size
from darknetpy.ops.host import resize_floats


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, (ctypes.c_float * (w * h * c))())


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """From interleaved 8-bit RGB: bytes, or a ctypes pointer to them."""
    size = image.w * image.h * image.c
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        data = ctypes.string_at(data, size)
    if (pixels := np.frombuffer(bytes(data), np.uint8)).size != size:
        raise DarknetError(
            f"an image of {image.w} x {image.h} x {image.c} takes {size} bytes, not {pixels.size}: "
            "resize the picture to that size first"
        )
    planar = pixels.reshape(image.h, image.w, image.c).transpose(2, 0, 1)
    np.divide(planar, np.float32(255), out=planes_of(image))


def load_image(path: StrPath | bytes, w: int = 0, h: int = 0) -> IMAGE:
    """In colour; resized unless `w` or `h` is 0."""
    planes = np.divide(read_image(os.fsdecode(path)).transpose(2, 0, 1), 255, dtype=np.float32)
    return image_of(resized(planes, w, h) if w and h else planes)


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    across, down = letter_box_size(image.w, image.h, w, h)
    planes = np.full((image.c, h, w), 0.5, np.float32)
    inner = planes[:, (h - down) // 2 :, (w - across) // 2 :][:, :down, :across]
    inner[:] = resized(planes_of(image), across, down)
    return image_of(planes)


def rgbgr_image(image: IMAGE) -> None:
    planes = planes_of(image)
    planes[:3] = planes[2::-1].copy()


def resized(planes: Floats, width: int, height: int) -> Floats:
    if planes.shape[1:] == (height, width):
        return planes
    return resize_floats(planes.transpose(1, 2, 0), height, width).transpose(2, 0, 1)
