"""What all charts share. Matplotlib is imported with the first one, and opens no window."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import excerpt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 100


def new_figure(width: int, height: int) -> Figure:
    """Return an empty figure of that size in pixels."""
    from matplotlib.figure import Figure

    return Figure((width / _DOTS_PER_INCH, height / _DOTS_PER_INCH), _DOTS_PER_INCH)


def caption(text: str, width: int = 24) -> str:
    """Return a user's text shortened, and escaped so that matplotlib reads no formula in it."""
    return excerpt(text, width).replace("$", r"\$")


def save_figure(figure: Figure, *paths: StrPath, fit: bool = False) -> bytes:
    """Write the PNG and return it. With `fit`, it grows or shrinks to hold its labels."""
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight" if fit else None)
    for path in paths:
        with atomic_write(path) as file:
            file.write(png.getvalue())
    return png.getvalue()
