"""Images as callers have them: paths, OpenCV arrays and PIL images, alone or many."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from darknetpy.data.media.images import Pixels, read_image
from darknetpy.data.prefetch import prefetch
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import in_shrinking_batches
from darknetpy.machine import compute_threads

Image: TypeAlias = str | os.PathLike[str] | NDArray[Any] | PIL.Image.Image
Result = TypeVar("Result")

_TO_RGB = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGB}


class Loaded(NamedTuple):
    pixels: Pixels  # with the network's channels
    source: Path | Pixels  # gives the RGB picture; a path, so that long lists stay small


def for_each(
    images: Image | Iterable[Image],
    work: Callable[[list[Loaded]], list[Result]],
    channels: int,
    batch: int,
) -> Result | list[Result]:
    """One result for one image, and a list for any number."""
    if batch < 1:
        raise DarknetError(f"batch must be 1 or more, not {batch}")
    if isinstance(images, np.ndarray) and images.ndim == 4:
        images = list(images)
    is_array = hasattr(images, "__dlpack__")  # NumPy's or torch's, whose rows are no images
    if is_array or isinstance(images, str | bytes) or not isinstance(images, Iterable):
        return work([load_image(images, channels)])[0]
    threads = min(compute_threads(), batch)
    loading = prefetch(lambda image: load_image(image, channels), images, threads, ahead=batch)
    with closing(loading):
        return list(in_shrinking_batches(work, loading, batch))


def load_image(image: object, channels: int) -> Loaded:
    if isinstance(image, str | os.PathLike):
        return Loaded(read_image(image, channels), Path(image).absolute())
    if isinstance(image, PIL.Image.Image):
        rgb = _from_pil(image)
    elif isinstance(image, np.ndarray):
        rgb = _from_opencv(image)
    else:
        hint = ", which cv2.imread returns for a file that it cannot read" if image is None else ""
        kind = "None" if image is None else type(image).__name__
        raise DarknetError(f"an image is a path, an OpenCV array or a PIL image, not {kind}{hint}")
    if channels == 1:
        return Loaded(np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)[:, :, None], rgb)
    if channels != 3:
        raise DarknetError(f"images have 1 or 3 channels, but the cfg has channels={channels}")
    return Loaded(rgb, rgb)


def _from_pil(image: PIL.Image.Image) -> Pixels:
    """Turned as EXIF says, like the same file given by its path."""
    if not image.width * image.height:
        raise DarknetError("this PIL image has no pixels")
    upright = PIL.ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # PIL would clip these instead of scaling them
        return _from_opencv(np.asarray(upright).astype(np.uint16))
    return np.array(upright.convert("RGB"))


def _from_opencv(array: NDArray[Any]) -> Pixels:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in _TO_RGB or not array.size:
        raise DarknetError(
            f"an array of shape {array.shape} is no image: give (height, width) for grey, "
            "or (height, width, 3 or 4) for BGR or BGRA"
        )
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8:
        raise DarknetError(
            f"an array of {array.dtype} is no image: scale it from 0 to 255, as uint8"
        )
    return np.asarray(cv2.cvtColor(array, _TO_RGB[channels]), np.uint8)
