"""What every reader of annotations returns."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern

from darknetpy.data.sets.annotations.geometry import Corners, number
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt

# Controls would make a names file binary, and half of a surrogate pair cannot be written at all.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\u200b\ufeff]")


@dataclass(slots=True)
class AnnotatedImage:
    """One image's objects, in pixels of the size that the tool states."""

    file_name: str  # As written: it may be stale, or a path on another machine.
    size: tuple[float, float] | None
    subset: str = ""  # The tool's word for its side of the split.
    embedded: str | None = None  # The image file itself, in Base64.
    names: list[str] = field(default_factory=list)
    corners: list[float] = field(default_factory=list)  # Four for each name.


@dataclass(slots=True)
class AnnotationFile:
    path: Path
    kind: str  # Such as "COCO JSON".
    of_one_image: bool  # Such a file is named after its image.
    images: list[AnnotatedImage] = field(default_factory=list)
    class_ids: dict[str, float] = field(default_factory=dict)  # Where the format orders classes.
    skipped: Counter[str] = field(default_factory=Counter)  # By a noun, such as "crowd region".
    kept: Counter[str] = field(default_factory=Counter)  # Likewise, those worth a remark.
    faults: list[DarknetError] = field(default_factory=list)

    def add(
        self, image: AnnotatedImage, name: object, corners: Callable[..., Corners], shape: object
    ) -> None:
        """Add the box that `corners(shape)` gives, or else a fault that names the object."""
        label = class_name(name)
        try:
            left, top, right, bottom = corners(shape)
            if not label:
                raise ValueError("it has no class")
            if left == right or top == bottom:
                raise ValueError("its box has zero size")
        except ValueError as fault:
            cause = str(fault)
        except (LookupError, TypeError):
            cause = "its coordinates are missing or incomplete"
        else:
            image.names.append(label)
            image.corners += left, top, right, bottom
            return
        subject = f"a '{excerpt(label)}'" if label else "an object"
        place = f" of {excerpt(image.file_name, 200)}" if image.file_name else ""
        self.faults.append(DarknetError(f"{subject}{place}: {cause}.", self.path))


def class_name(written: object) -> str:
    """Return a name on one line, as a names file needs it; or nothing if this is no name."""
    name = str(written) if isinstance(written, str | int) else ""
    if not name.isprintable():
        name = _UNWRITABLE.sub(" ", name)
    # macOS may write an accent apart from its letter, which must not make another class.
    return intern(unicodedata.normalize("NFC", " ".join(name.split())))


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """Return None for a size that is missing, or 0 as labelImg sometimes writes it."""
    try:
        size = number(width), number(height)
    except (TypeError, ValueError):
        return None
    return size if min(size) >= 1 else None
