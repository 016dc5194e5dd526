"""Reading and writing images, with the pixels that Darknet gets from OpenCV."""

from __future__ import annotations

import io
import os

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media import decoder_messages
from darknetpy.data.media.image_headers import JPEG_END, read_header
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath, open_input
from darknetpy.formats.limits import MAX_IMAGE_BYTES

Pixels = NDArray[np.uint8]

# From OpenCV 4.11 on, the JPEG decoder can give RGB itself, which saves a pass.
_JPEG_AS_RGB = getattr(cv2, "IMREAD_COLOR_RGB", cv2.IMREAD_COLOR)
# The decoder can skip detail. Whatever their names say, these flags go with colour too.
_JPEG_REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


def read_image(path: StrPath, channels: int = 3) -> Pixels:
    """Decode by content to (height, width, channels): RGB or grey, 8 bits, turned as EXIF says."""
    return decode_image(image_bytes(path), path, channels)


def image_bytes(path: StrPath) -> bytes:
    with open_input(path, "image", MAX_IMAGE_BYTES) as (file, _):
        return file.read()


def decode_image(content: bytes, path: StrPath, channels: int, least_side: int = 0) -> Pixels:
    """Given `least_side`, shrink it by 2, 4 or 8 as long as its shorter side keeps that length."""
    return decode_noting_flags(content, path, channels, least_side)[0]


def decode_noting_flags(
    content: bytes, path: StrPath, channels: int, least_side: int
) -> tuple[Pixels, int | None]:
    """Also return the flags, if any, with which `cv2.imdecode` alone gives these pixels quietly."""
    if channels not in (1, 3):
        raise DarknetError(f"images have 1 or 3 channels, but the cfg has channels={channels}.")
    header = read_header(io.BytesIO(content), len(content), path)
    colour = cv2.IMREAD_COLOR if header.jpeg_scan is None else _JPEG_AS_RGB
    mode = colour if channels == 3 else cv2.IMREAD_GRAYSCALE
    flags = mode | _JPEG_REDUCTIONS[_reduction(header.jpeg_short_side, least_side)]
    if header.jpeg_scan is None or header.ends_well or content.find(JPEG_END, header.jpeg_scan) > 0:
        pixels, flawless = _decode(content, flags, path)
    else:
        pixels, flawless = _decode_unended_jpeg(content, flags, path), False
    if header.jpeg_scan is None and (factor := _reduction(min(pixels.shape[:2]), least_side)) > 1:
        height, width = (-(-side // factor) for side in pixels.shape[:2])
        pixels = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))
    direct = flawless and header.jpeg_scan is not None and mode != cv2.IMREAD_COLOR
    direct = direct and (pixels.ndim == 2) == (channels == 1)
    return _in_channels(pixels, channels, mode), flags if direct else None


def _in_channels(pixels: Pixels, channels: int, mode: int) -> Pixels:
    if pixels.ndim == 2:
        return np.repeat(pixels[:, :, None], 3, axis=2) if channels == 3 else pixels[:, :, None]
    if channels == 1:  # A few decoders ignore the request for grey.
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), np.uint8)[:, :, None]
    if mode == cv2.IMREAD_COLOR:
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
    return pixels


def _reduction(side: int, least_side: int) -> int:
    return max(
        (factor for factor in _JPEG_REDUCTIONS if side >= factor * least_side > 0), default=1
    )


def probe_image(path: StrPath) -> None:
    """Raise for most images that `read_image` would refuse, seldom decoding one."""
    with open_input(path, "image", MAX_IMAGE_BYTES) as (file, size):
        header = read_header(file, size, path)
        if header.ends_well:
            return
        if header.jpeg_scan is not None:  # Phones append data after the end mark.
            file.seek(header.jpeg_scan)
            if JPEG_END in file.read():
                return
    read_image(path)


def _decode(content: bytes, mode: int, path: StrPath, quiet: bool = False) -> tuple[Pixels, bool]:
    """Return the pixels, and whether the decoder had no complaint."""
    try:
        with decoder_messages.listening() as heard:
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise DarknetError("the image does not fit in memory. Scale it down.", path) from None
        pixels = None
    if pixels is None:
        cause = f" {decoder_messages.quoted(heard)}" if heard else ""
        raise DarknetError(
            "cannot decode the image: it is truncated, damaged or in a format that OpenCV does "
            f"not read.{cause} Copy it again, or convert it to JPEG or PNG.",
            path,
        )
    if heard and not quiet:
        decoder_messages.warn_once(heard, path)
    return np.asarray(pixels, np.uint8), not heard


def _decode_unended_jpeg(content: bytes, mode: int, path: StrPath) -> Pixels:
    """Some cameras leave out the end mark. The picture is whole if what follows cannot alter it."""
    if content.endswith(bytes(64)):  # A download that stopped leaves the rest of its file zero.
        content = content.rstrip(b"\0")
    pixels, padded = (
        _decode(content + padding + JPEG_END, mode, path, quiet=True)[0]
        for padding in (b"", b"\xa5\x5a" * 64)
    )
    if not np.array_equal(pixels, padded):
        raise DarknetError("the image is truncated. Copy it again.", path)
    return pixels


def write_image(path: StrPath, rgb: Pixels, quality: int = 80) -> None:
    """Write RGB or grey pixels atomically, in the format that the suffix names."""
    suffix = os.path.splitext(path)[1].lower()
    if not suffix.isascii() or not cv2.haveImageWriter(f"image{suffix}"):
        raise DarknetError("cannot write an image with this suffix. Use .jpg or .png.", path)
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if rgb.shape[2:] == (3,) else rgb
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix in (".jpg", ".jpeg") else []
    try:
        written, content = cv2.imencode(suffix, pixels, options)
    except cv2.error:
        written = False
    if not written:
        raise DarknetError(f"this picture cannot be stored as {suffix}. Use .png.", path)
    with atomic_write(path) as file:
        file.write(content.tobytes())
