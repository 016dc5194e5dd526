"""What every reader of annotations returns."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any, Literal, TypeVar

from darknetpy.data.sets.annotations.geometry import Corners, number
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import excerpt

# Controls would make a names file binary, and half of a surrogate pair cannot be written at all.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\u200b\ufeff]")

Shape = TypeVar("Shape")
JsonObject = dict[str, Any]

# A difficult object is trained on and not scored. A region is neither.
Role = Literal["object", "difficult", "region"]
# What four numbers may be: the top left corner and the size, two corners, or the centre and size.
Layout = Literal["corner and size", "corners", "centre and size"]

ONLY_CLASS = "object"  # The name where an export has no classes.


@dataclass(slots=True)
class AnnotatedImage:
    """One image's objects, in pixels of the size that the tool states."""

    file_name: str  # As written: it may be stale, or a path on another machine.
    size: tuple[float, float] | None = None
    subset: str = ""  # The tool's word for its side of the split.
    embedded: str | None = None  # The image file itself, in Base64.
    names: list[str] = field(default_factory=list)
    corners: list[float] = field(default_factory=list)  # Four for each name.
    roles: dict[int, Role] = field(default_factory=dict)  # By place, for all but plain objects.
    incomplete: bool = False  # It has objects that gave no box, so it is no background.
    guessed: bool = False  # The tool says that a model drew all boxes.
    scored: bool = False  # Its boxes have a confidence under 1.


@dataclass(slots=True)
class AnnotationFile:
    path: Path
    kind: str  # Such as "COCO JSON".
    of_one_image: bool  # Such a file is named after its image.
    images: list[AnnotatedImage] = field(default_factory=list)
    class_ids: dict[str, float] = field(default_factory=dict)  # Where the format orders classes.
    # Where the numbers may have several meanings, they are stored as "corner and size".
    layouts: tuple[Layout, ...] = ()
    first_layout_stated: bool = False  # The others are only mistakes that converters make.
    in_fractions: bool = False
    upright: bool = False  # Its tool shows photos as their EXIF tag turns them.
    # Whether an image near it that it does not name, by its stem, has been seen to be empty.
    is_background: Callable[[str], bool] | None = None
    skipped: Counter[str] = field(default_factory=Counter)  # By a noun, such as "polyline".
    outlines: int = 0  # Polygons, masks and the like, for which the box around them is taken.
    faults: list[DarknetError] = field(default_factory=list)

    def add(
        self,
        image: AnnotatedImage,
        name: object,
        corners: Callable[[Shape], Corners],
        shape: Shape,
        role: Role = "object",
        line: int | None = None,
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
            if role != "object":
                image.roles[len(image.names)] = role
            image.names.append(label)
            image.corners += left, top, right, bottom
            return
        image.incomplete = True
        subject = f"a '{excerpt(label)}'" if label else "an object"
        place = f" of {excerpt(image.file_name, 200)}" if image.file_name else ""
        self.faults.append(DarknetError(f"{subject}{place}: {cause}.", self.path, line))

    def skip(self, image: AnnotatedImage, noun: str) -> None:
        """Count an object of a shape that has no area."""
        self.skipped[noun] += 1
        image.incomplete = True


def objects_in(value: object, key: str, path: Path) -> list[JsonObject]:
    """Return a JSON value that must be a list of objects, or nothing."""
    entries = value or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DarknetError(f"`{key}` must be a list of objects. Export it again.", path)
    return entries


def as_object(value: object) -> JsonObject:
    """Return a JSON value if it is an object, and else an empty one."""
    return value if isinstance(value, dict) else {}


def is_set(flag: object) -> bool:
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "2", "true", "yes")


def is_unsure(score: object) -> bool:
    """Return whether a confidence is a model's. Tools give a person's boxes 1, 0 or none."""
    try:
        return score is not None and 0 < number(score) < 1
    except (TypeError, ValueError):
        return False


def class_name(written: object) -> str:
    """Return a name on one line, as a names file needs it; or nothing if this is no name."""
    name = str(written) if isinstance(written, (str, int)) else ""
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
