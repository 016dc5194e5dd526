"""The image functions of Darknet's library."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

import numpy as np

from darknetpy.compat.c_types import IMAGE, image_of, planes_of, require_image, resized
from darknetpy.compat.c_values import AnyPath, as_count, as_path
from darknetpy.data.media.images import read_image
from darknetpy.errors import DarknetError
from darknetpy.infer.predict import letter_box_size

_POINTERS = ctypes.Array, ctypes._Pointer, ctypes.c_char_p, ctypes.c_void_p


def make_image(w: int, h: int, c: int) -> IMAGE:
    w, h, c = as_count("w", w), as_count("h", h), as_count("c", c)
    return IMAGE(w, h, c, (ctypes.c_float * (w * h * c))())


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """Fill the image from interleaved 8-bit RGB: bytes, or a ctypes pointer to them."""
    require_image("image", image)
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


def load_image(path: AnyPath, w: int = 0, h: int = 0, channels: int = 3) -> IMAGE:
    """Return the image, resized unless `w` or `h` is 0. One channel means grey, and 0 colour."""
    file, w, h = as_path("path", path), as_count("w", w), as_count("h", h)
    channels = as_count("channels", channels)
    if channels not in (0, 1, 3):
        raise DarknetError(f"channels takes 1 or 3, not {channels}")
    pixels = read_image(file, channels or 3)
    planes = np.divide(pixels.transpose(2, 0, 1), 255, dtype=np.float32)
    return image_of(resized(planes, w, h) if w and h else planes)


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    require_image("image", image)
    w, h = as_count("w", w), as_count("h", h)
    across, down = letter_box_size(image.w, image.h, w, h)
    planes = np.full((image.c, h, w), 0.5, np.float32)
    inner = planes[:, (h - down) // 2 :, (w - across) // 2 :][:, :down, :across]
    inner[:] = resized(planes_of(image), across, down)
    return image_of(planes)


def rgbgr_image(image: IMAGE) -> None:
    require_image("image", image)
    planes = planes_of(image)
    planes[:3] = planes[2::-1].copy()
