"""Reading and writing images, with the pixels that Darknet gets from OpenCV."""

from __future__ import annotations

import io
import os
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.data.media.image_headers import JPEG_START, Header, read_header
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath, open_input, refuse_foreign
from darknetpy.formats.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

Pixels = NDArray[np.uint8]

_JPEG_END, _PNG_END = b"\xff\xd9", b"IEND\xaeB`\x82"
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
    if channels not in (1, 3):
        raise DarknetError(f"images have 1 or 3 channels, but the cfg has channels={channels}.")
    header = _checked_header(io.BytesIO(content), path)
    is_jpeg = content.startswith(JPEG_START)
    colour = _JPEG_AS_RGB if is_jpeg else cv2.IMREAD_COLOR
    flags = mode = colour if channels == 3 else cv2.IMREAD_GRAYSCALE
    if is_jpeg and header and header.size:
        flags |= _JPEG_REDUCTIONS[_reduction(min(header.size), least_side)]
    if not is_jpeg or content.rfind(_JPEG_END, header.end if header else 0) > 0:
        pixels = _decode(content, flags, path)
    else:
        pixels = _decode_unended_jpeg(content, flags, path)
    if not is_jpeg and (factor := _reduction(min(pixels.shape[:2]), least_side)) > 1:
        height, width = (-(-side // factor) for side in pixels.shape[:2])
        pixels = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))
    return _in_channels(pixels, channels, mode)


def _checked_header(file: BinaryIO, path: StrPath) -> Header | None:
    """Refuse an image that is empty, of another kind or past the limit on pixels."""
    if not (start := file.read(32)):
        raise DarknetError("the image file is empty. Copy it again.", path)
    if (header := read_header(file)) is None:  # OpenCV may yet read it
        refuse_foreign(start, path, "image")
    elif header.pixels > MAX_IMAGE_PIXELS:
        raise DarknetError(
            f"the image is too large: {header.pixels:,} pixels, and the limit is "
            f"{MAX_IMAGE_PIXELS:,}. Scale it down or cut it into tiles.",
            path,
        )
    return header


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


def image_size(path: StrPath) -> tuple[int, int]:
    """Return the width and height that `read_image` gives. A JPEG or PNG is not decoded."""
    with open_input(path, "image", MAX_IMAGE_BYTES) as (file, _):
        header = _checked_header(file, path)
    if header and header.size and header.format in ("JPEG", "PNG"):
        width, height = header.size
        return (height, width) if header.orientation >= 5 else (width, height)
    height, width = read_image(path, 1).shape[:2]
    return width, height


def probe_image(path: StrPath) -> None:
    """Raise for most images that `read_image` would refuse, seldom decoding one."""
    with open_input(path, "image", MAX_IMAGE_BYTES) as (file, size):
        if (header := _checked_header(file, path)) and _looks_whole(file, size, header):
            return
    read_image(path)


def _looks_whole(file: BinaryIO, size: int, header: Header) -> bool:
    def part(start: int, length: int = -1) -> bytes:
        file.seek(max(start, 0))
        return file.read(length)

    match header.format:
        case "JPEG":  # Phones append data after the end mark.
            return part(size - 2) == _JPEG_END or _JPEG_END in part(header.end)
        case "PNG":
            return part(size - len(_PNG_END)) == _PNG_END
        case "WEBP":
            return int.from_bytes(part(4, 4), "little") + 8 <= size
        case "BMP":
            return int.from_bytes(part(2, 4), "little") == size
    return header.format == "TIFF"  # Its directory, just read, usually comes last.


def _decode(content: bytes, mode: int, path: StrPath) -> Pixels:
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error as error:  # For a damaged file it gives None instead.
        if error.code == cv2.Error.StsNoMem:
            raise DarknetError("the image does not fit in memory. Scale it down.", path) from None
        cause = " ".join(str(error).partition("error: ")[2].split())
        raise DarknetError(f"OpenCV refuses the image: {cause}.", path) from error
    if pixels is None:
        raise DarknetError(
            "cannot decode the image: it is truncated, damaged or in a format that OpenCV does "
            "not read. Copy it again, or convert it to JPEG or PNG.",
            path,
        )
    return np.asarray(pixels, np.uint8)


def _decode_unended_jpeg(content: bytes, mode: int, path: StrPath) -> Pixels:
    """Some cameras leave out the end mark. The picture is whole if what follows cannot alter it."""
    if content.endswith(bytes(64)):  # A download that stopped leaves the rest of its file zero.
        content = content.rstrip(b"\0")
    pixels, padded = (
        _decode(content + padding + _JPEG_END, mode, path) for padding in (b"", b"\xa5\x5a" * 64)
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
