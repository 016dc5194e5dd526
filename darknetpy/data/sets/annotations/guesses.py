"""The file that records which boxes a model guessed, so that they are never taken for a person's.

Labels in any format that still equal its entry for their image are guesses.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from darknetpy.data.sets.annotations.records import class_name
from darknetpy.errors import DarknetError
from darknetpy.formats.files import open_input
from darknetpy.formats.limits import MAX_ANNOTATION_BYTES

GUESSES_FILE = "darknetpy-guesses.json"

NamedBox = tuple[str, float, float, float, float]  # The class, then x, y, w and h in fractions.

_VERSION = 1
_PIXELS = 1.01  # Formats that hold whole pixels move a corner by this much.
_FRACTION = 1e-4


def guesses_json(
    model: str, images: Mapping[str, Sequence[NamedBox]], names: Sequence[str] = ()
) -> str:
    """Return the file's text. `names` are the model's classes, for labels that have only ids."""
    rows = {
        image: [[name, *(round(float(value), 6) for value in box)] for name, *box in boxes]
        for image, boxes in images.items()
    }
    return json.dumps({"version": _VERSION, "model": model, "names": list(names), "images": rows})


def read_guesses(path: Path) -> tuple[dict[str, list[NamedBox]], list[str]]:
    """Return the guessed boxes by the name of their image's file, and the model's classes."""
    with open_input(path, "file of guesses", MAX_ANNOTATION_BYTES) as (file, _):
        content = file.read()
    try:
        document = json.loads(content)
        if document["version"] > _VERSION:
            raise DarknetError("a later darknetpy wrote this file. Upgrade to read it.", path)
        images = {
            image: [(str(name), *_four(*box)) for name, *box in boxes]
            for image, boxes in document["images"].items()
        }
        return images, [str(name) for name in document.get("names", ())]
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise DarknetError(
            "this record of a model's guesses is damaged. Restore it, or delete it if a person "
            "has checked the labels beside it.",
            path,
        ) from None


def _four(x: float, y: float, w: float, h: float) -> tuple[float, float, float, float]:
    return float(x), float(y), float(w), float(h)


def same_boxes(
    first: Sequence[NamedBox], second: Sequence[NamedBox], size: tuple[int, int] | None = None
) -> bool:
    """Return whether two lists hold the same objects: to a pixel, if the image's size is given."""
    return len(first) == len(second) and all_among(first, second, size)


def all_among(
    boxes: Sequence[NamedBox],
    others: Sequence[NamedBox],
    size: tuple[int, int] | None,
    pixels: float = _PIXELS,
) -> bool:
    """Return whether each box has a match of its own among the others, in whatever order."""
    slack = [pixels / side for side in size] * 2 if size else [_FRACTION] * 4
    left = [(class_name(box[0]), _corners(box)) for box in reversed(others)]
    for box in boxes:
        name, corners = class_name(box[0]), _corners(box)
        for place in reversed(range(len(left))):  # In the same order, the first one tried matches.
            other_name, other = left[place]
            if name == other_name and all(
                abs(a - b) <= most for a, b, most in zip(corners, other, slack, strict=True)
            ):
                del left[place]
                break
        else:
            return False
    return True


def _corners(box: NamedBox) -> list[float]:
    _, x, y, w, h = box
    return [min(max(edge, 0), 1) for edge in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)]
