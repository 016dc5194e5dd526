"""Text in any script that an installed font has.

OpenCV draws ASCII. Pillow and the fonts are loaded only for other text, since that takes a while.
"""

from __future__ import annotations

import functools
import itertools
import logging
import os
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.ft2font import FT2Font

logger = logging.getLogger(__name__)

_OPENCV_FONT = cv2.FONT_HERSHEY_SIMPLEX
_PIXELS_PER_SCALE = 30  # the font size that matches OpenCV's scale of 1
_SMALLEST_SIZE = 13  # below it, Chinese characters are blots
_MARGIN = 2
_freetype = threading.Lock()  # its faces must not be used by two threads at once
_warned = threading.Event()


def drawable(name: str, class_id: int) -> str:
    """Return the name, or the class's number if no font has its letters. That warns once."""
    if name.isascii() or _runs(name):
        return name
    if not _warned.is_set():
        _warned.set()
        logger.warning(
            "No installed font has the letters of `%s`, so pictures show such classes by number. "
            "Install one, such as Noto (fonts-noto-core and fonts-noto-cjk on Debian).",
            name,
        )
    return str(class_id)


def text_mask(text: str, scale: float, weight: int) -> NDArray[np.uint8]:
    """Return drawable text as white on black, with a margin. `scale` and `weight` are OpenCV's."""
    if not text.isascii():
        return _in_fonts(text, max(round(scale * _PIXELS_PER_SCALE), _SMALLEST_SIZE))
    (across, up), down = cv2.getTextSize(text, _OPENCV_FONT, scale, weight)
    mask = np.zeros((up + down + _MARGIN + 1, across + 2 * _MARGIN + 1), np.uint8)
    origin = _MARGIN, up + _MARGIN
    cv2.putText(mask, text, origin, _OPENCV_FONT, scale, (255,), weight, cv2.LINE_AA)
    return mask


def paint(
    picture: NDArray[np.uint8],
    mask: NDArray[np.uint8],
    left: int,
    top: int,
    colour: Sequence[float],
) -> None:
    """Blend a colour into the picture through a mask. What falls outside is cut off."""
    mask = mask[max(-top, 0) :, max(-left, 0) :]
    area = picture[max(top, 0) :, max(left, 0) :][: mask.shape[0], : mask.shape[1]]
    share = mask[: area.shape[0], : area.shape[1], None] / np.float32(255)
    area[..., :3] = area[..., :3] * (1 - share) + np.array(colour, np.float32) * share + 0.5


@functools.lru_cache(maxsize=256)
def _in_fonts(text: str, size: int) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw, ImageFont

    runs = [(part, ImageFont.truetype(path, size)) for part, path in _runs(text)]
    up, down = np.max([font.getmetrics() for _, font in runs], 0).tolist()
    ends = list(itertools.accumulate((font.getlength(part) for part, font in runs), initial=0.0))
    mask = Image.new("L", (round(ends[-1]) + 2 * _MARGIN, up + down))
    for (part, font), left in zip(runs, ends, strict=False):
        ImageDraw.Draw(mask).text((_MARGIN + left, up), part, 255, font, anchor="ls")
    return np.asarray(mask)


@functools.lru_cache(maxsize=4096)
def _runs(text: str) -> list[tuple[str, str]]:
    """Split text into parts, each with a font that has it. Return none if a letter has no font."""
    runs: list[tuple[str, str]] = []
    for letter in text:
        joins = unicodedata.category(letter) == "Cf"  # has no shape, but steers its neighbours'
        if runs and (joins or _has(runs[-1][1], letter)):
            runs[-1] = runs[-1][0] + letter, runs[-1][1]
        elif path := _font_with(letter):
            runs.append((letter, path))
        else:
            return []
    return runs


@functools.cache
def _font_with(letter: str) -> str | None:
    return next((path for path in _font_files() if _has(path, letter)), None)


def _has(path: str, letter: str) -> bool:
    with _freetype:
        face = _face(path)
        return bool(face and face.scalable and face.get_char_index(ord(letter)))


@functools.lru_cache(maxsize=16)  # each holds its file open
def _face(path: str) -> FT2Font | None:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # a damaged font has no letters
        return FT2Font(path)
    return None


def _font_files() -> Iterator[str]:
    """Yield matplotlib's own DejaVu, which has Latin, Greek, Cyrillic and Arabic, then the rest."""
    import matplotlib

    yield os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    yield from _installed_fonts()


@functools.cache
def _installed_fonts() -> list[str]:
    """Return the system's fonts, plain sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts

    def fanciness(path: str) -> tuple[bool, bool, str]:
        name = os.path.basename(path).lower()
        styles = "bold", "italic", "oblique", "thin", "light", "black"
        return any(style in name for style in styles), "sans" not in name, name

    # macOS's LastResort has a placeholder for every letter.
    return sorted((path for path in findSystemFonts() if "LastResort" not in path), key=fanciness)
