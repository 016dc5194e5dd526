"""Images as callers have them: paths, bytes, OpenCV arrays and PIL images, alone or many."""

from __future__ import annotations

import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.api.arguments import whole_number
from darknetpy.data.media.images import Pixels, decode_image, image_bytes
from darknetpy.data.prefetch import prefetch
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import in_shrinking_batches
from darknetpy.formats.files import IMAGE_START, refuse_list_as_image
from darknetpy.formats.lists import images_in
from darknetpy.machine import compute_threads

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = "str | os.PathLike[str] | bytes | NDArray[np.integer] | PIL.Image.Image"
Result = TypeVar("Result")

_BYTES = "the bytes given"  # in the place of a path, in messages
_MOST_BYTES_KEPT = 256 << 20  # of the files of one call
_TO_RGB = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGB}


class ImageFile(NamedTuple):
    """An image's file as it was when it was read, since a camera may write the next frame there."""

    path: Path
    content: bytes | None  # None once a long list has used up `_MOST_BYTES_KEPT`
    checksum: int = 0  # of the content that was let go


Source: TypeAlias = ImageFile | bytes | Pixels


class LoadedImage(NamedTuple):
    pixels: Pixels  # with the network's channels
    source: Source  # for `picture_of`; not decoded, so that long lists stay small


def for_each(
    images: Image | Iterable[Image],
    work: Callable[[list[LoadedImage]], list[Result]],
    channels: int,
    batch: int,
) -> Result | list[Result]:
    """Return one result for one image, and a list for a folder or any number of images."""
    batch = whole_number("batch", batch, 1)
    if isinstance(images, np.ndarray) and images.ndim == 4:
        images = list(images)
    elif isinstance(images, str | os.PathLike) and os.path.isdir(images):
        images = images_in(os.fsdecode(images))
    is_array = hasattr(images, "__dlpack__")  # NumPy's or torch's, whose rows are no images
    is_one = isinstance(images, str | bytes | bytearray | memoryview | io.IOBase)
    if is_array or is_one or not isinstance(images, Iterable):
        return work([load_image(images, channels)])[0]
    # A generator may reuse or close what it gave, so that is copied before it is asked again.
    copies = (_own_copy(image) for image in images)
    threads = min(compute_threads(), batch)
    loading = prefetch(lambda source: _load(source, channels), copies, threads, ahead=batch)
    with closing(loading):
        return list(in_shrinking_batches(work, _within_memory(loading), batch))


def _within_memory(images: Iterable[LoadedImage]) -> Iterator[LoadedImage]:
    """Let go of files' contents once many are held, and keep a checksum in their place."""
    kept = 0
    for image in images:
        if isinstance(file := image.source, ImageFile) and file.content:
            kept += len(file.content)
            if kept > _MOST_BYTES_KEPT:
                image = image._replace(source=ImageFile(file.path, None, zlib.crc32(file.content)))
        yield image


def load_image(image: object, channels: int) -> LoadedImage:
    return _load(_own_copy(image), channels)


def picture_of(source: Source) -> Pixels:
    """Return the RGB picture of a `LoadedImage.source`."""
    return _load(source, 3).pixels


def _content_of(file: ImageFile) -> bytes:
    if file.content is not None:
        return file.content
    if zlib.crc32(content := image_bytes(file.path)) != file.checksum:
        raise DarknetError(
            "the image has changed since its boxes were found: detect again", file.path
        )
    return content


def _own_copy(image: object) -> Source:
    """Return a file's content, encoded bytes or RGB pixels that the caller can no longer change."""
    if isinstance(image, str | os.PathLike):
        content = image_bytes(path := Path(os.fsdecode(image)))
        if not IMAGE_START.match(content):
            refuse_list_as_image(path, "Give its lines as a Python list.")
        return ImageFile(path, content)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray):
        return _from_opencv(image)
    pillow = sys.modules.get("PIL.Image")  # slow to import, and no image is PIL's without it
    if pillow and isinstance(image, pillow.Image):
        return _from_pil(image)
    hint = ", which cv2.imread returns for a file that it cannot read" if image is None else ""
    kind = "None" if image is None else type(image).__name__
    raise DarknetError(
        f"an image is a path, a file's bytes, an OpenCV array or a PIL image, not {kind}{hint}"
    )


def _load(source: Source, channels: int) -> LoadedImage:
    if isinstance(source, ImageFile):
        pixels = decode_image(_content_of(source), source.path, channels)
        return LoadedImage(pixels, source._replace(path=source.path.absolute()))
    if isinstance(source, bytes):
        return LoadedImage(decode_image(source, _BYTES, channels), source)
    if channels == 1:
        grey = np.asarray(cv2.cvtColor(source, cv2.COLOR_RGB2GRAY), np.uint8)
        return LoadedImage(grey[:, :, None], source)
    if channels != 3:
        raise DarknetError(f"images have 1 or 3 channels, but the cfg has channels={channels}")
    return LoadedImage(source, source)


def _from_pil(image: PIL.Image.Image) -> Pixels:
    """Return the pixels that the same file would give by its path, turned as EXIF says."""
    from PIL.ImageOps import exif_transpose

    if not image.width * image.height:
        raise DarknetError("this PIL image has no pixels")
    try:  # PIL decodes only now
        upright = exif_transpose(image)
        if not upright.mode.startswith("I"):
            return np.array(upright.convert("RGB"))
        grey = np.asarray(upright)  # converting it would clip, not scale
    except MemoryError:
        raise
    except Exception as error:  # its decoders raise many kinds
        raise DarknetError(
            f"this PIL image is damaged or its file is closed ({error or type(error).__name__}): "
            "copy the file again, or call load() before closing it",
            getattr(image, "filename", None) or None,
        ) from error
    if grey.min() < 0 or grey.max() > np.iinfo(np.uint16).max:
        raise DarknetError("this PIL image has values beyond 16 bits: scale it from 0 to 255")
    # Mode I holds a file's 16 bits, but also the 8 of an image that was converted to it.
    is_8_bit = upright.mode == "I" and image.format is None and grey.max() <= 255
    return _from_opencv(grey.astype(np.uint8 if is_8_bit else np.uint16))


def _from_opencv(array: NDArray[np.integer]) -> Pixels:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in _TO_RGB or not array.size:
        raise DarknetError(
            f"an array of shape {array.shape} is no image: give (height, width) for grey, "
            "or (height, width, 3 or 4) for BGR or BGRA"
        )
    if array.dtype.kind == "u" and array.itemsize == 2:  # of either byte order
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8:
        raise DarknetError(
            f"an array of {array.dtype} is no image: scale it from 0 to 255, as uint8"
        )
    return np.asarray(cv2.cvtColor(array, _TO_RGB[channels]), np.uint8)
