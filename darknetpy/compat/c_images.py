"""The image functions of Darknet's library."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any

import numpy as np

from darknetpy.compat.arguments import AnyPath, Count, checks_arguments
from darknetpy.compat.c_types import IMAGE, image_of, planes_of, resized
from darknetpy.data.media.images import read_image
from darknetpy.errors import DarknetError
from darknetpy.infer.predict import letter_box_size

_POINTERS = ctypes.Array, ctypes._Pointer, ctypes.c_char_p, ctypes.c_void_p


@checks_arguments
def make_image(w: Count, h: Count, c: Count) -> IMAGE:
    return IMAGE(w, h, c, (ctypes.c_float * (w * h * c))())


@checks_arguments
def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """Fill the image from interleaved 8-bit RGB: bytes, or a ctypes pointer to them."""
    size = image.w * image.h * image.c
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        is_address = isinstance(data, int) and data >= mmap.PAGESIZE  # as from `array.ctypes.data`
        if not (is_address or (isinstance(data, _POINTERS) and data)):
            raise DarknetError(f"data takes bytes or a pointer to them, not {type(data).__name__}")
        data = ctypes.string_at(data, size)
    if (pixels := np.frombuffer(bytes(data), np.uint8)).size != size:
        raise DarknetError(
            f"an image of {image.w} x {image.h} x {image.c} takes {size} bytes, not {pixels.size}: "
            "resize the picture to that size first"
        )
    planar = pixels.reshape(image.h, image.w, image.c).transpose(2, 0, 1)
    np.divide(planar, np.float32(255), out=planes_of(image))


@checks_arguments
def load_image(path: AnyPath, w: Count = 0, h: Count = 0, channels: Count = 3) -> IMAGE:
    """Return the image, resized unless `w` or `h` is 0. One channel means grey, and 0 colour."""
    if channels not in (0, 1, 3):
        raise DarknetError(f"channels takes 1 or 3, not {channels}")
    pixels = read_image(os.fsdecode(path), channels or 3)
    planes = np.divide(pixels.transpose(2, 0, 1), 255, dtype=np.float32)
    return image_of(resized(planes, w, h) if w and h else planes)


@checks_arguments
def letterbox_image(image: IMAGE, w: Count, h: Count) -> IMAGE:
    across, down = letter_box_size(image.w, image.h, w, h)
    planes = np.full((image.c, h, w), 0.5, np.float32)
    inner = planes[:, (h - down) // 2 :, (w - across) // 2 :][:, :down, :across]
    inner[:] = resized(planes_of(image), across, down)
    return image_of(planes)


@checks_arguments
def rgbgr_image(image: IMAGE) -> None:
    planes = planes_of(image)
    planes[:3] = planes[2::-1].copy()
