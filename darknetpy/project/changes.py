"""Says how a project differs from its earlier state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from darknetpy.formats.printable import counted, excerpt
from darknetpy.project.earlier import EarlierProject
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.record import KnownImage, boxes_digest

_PURPOSES = {"train": "training", "valid": "scoring", "test": "the test"}


def describe_changes(
    earlier: EarlierProject,
    names: Sequence[str],
    sides: Mapping[str, Sequence[LabelledImage]],
    known: Mapping[Path, KnownImage],
) -> list[str]:
    """Return a line for each kind of change in the images, labels and classes."""
    lines = [
        f"class {class_id} is renamed from {excerpt(old)} to {excerpt(new)}"
        for class_id, (old, new) in enumerate(zip(earlier.names, names, strict=False))
        if old != new
    ]
    if added := names[len(earlier.names) :]:
        lines.append(f"{counted(len(added), 'new class')}: {excerpt(', '.join(added), 200)}")
    new, relabelled, present = Counter[str](), 0, set()
    for side, images in sides.items():
        for image in images:
            before = known.get(image.path)
            if not before or not before.listed:
                new[side] += 1
            elif before.boxes != boxes_digest(image.boxes):
                relabelled += 1
            present.add(before and before.sha256)
    if new:
        shares = ", ".join(f"{count:,} for {_PURPOSES[side]}" for side, count in new.items())
        lines.append(f"{counted(new.total(), 'new image')}: {shares}")
    if relabelled:
        lines.append(f"{counted(relabelled, 'image')} with changed labels")
    if gone := sum(bool(x.listed) and x.sha256 not in present for x in earlier.record.images):
        lines.append(f"{counted(gone, 'image')} no longer in the project")
    return lines
