"""Chooses which boxes of a review's picture get a caption, so that none hides another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from darknetpy.evaluation.review.pictures import Mark, Picture
from darknetpy.formats.printable import excerpt

# The largest font size that page.html gives a picture, and its size when the picture is enlarged.
_FONT_SIZES = {"always": 19, "enlarged": 9}
_LETTER_WIDTH = 0.65  # of the font's size
_FEW = 6  # boxes, which all deserve a caption


class Caption(NamedTuple):
    mark: Mark
    text: str
    shown: str  # "always", when "enlarged", or only on "hover"
    aside: bool  # whether the box is beside the point of its card
    from_right: bool  # whether the text ends at x, so that it stays in the picture
    inside: bool  # whether it lies under y, for want of room above
    x: float
    y: float

    def area(self, size: float) -> Mark:
        width = _LETTER_WIDTH * size * len(self.text)
        left, top = self.x - width * self.from_right, self.y - 1.3 * size * (not self.inside)
        return Mark(left, top, width, 1.2 * size, "", "")


def place_captions(
    picture: Picture, marks: Sequence[Mark], frames: Sequence[Mark]
) -> list[Caption]:
    """Return a caption for each box in view, the most important last, so that it is on top.

    The important ones are those on a finding's frame or, without frames, the errors.
    """

    def rank(mark: Mark) -> int:
        if not frames:
            return int(mark.style in ("label", "right"))
        return next((n for n, frame in enumerate(frames) if mark.overlap(frame) > 0.2), len(frames))

    visible, captions = sorted(filter(picture.shows, marks), key=rank), []
    taken: dict[str, list[Mark]] = {shown: [] for shown in _FONT_SIZES}
    for mark in visible:
        minor, from_right = rank(mark) >= max(len(frames), 1), mark.left > 0.6 * picture.width
        x = min(mark.left + mark.width, picture.width - 2) if from_right else max(mark.left, 2)
        caption = Caption(
            mark, excerpt(mark.caption, 24), "hover", minor and bool(frames), from_right,
            mark.top < 26, round(x, 1), max(mark.top, 0),
        )  # fmt: skip
        for shown in ("enlarged", "always")[: 1 if minor and len(visible) > _FEW else 2]:
            area = caption.area(_FONT_SIZES[shown])
            others = [frame for frame in frames if frame.overlap(mark) <= 0.2]
            covers = any(area.shared_area(box) > box.width * box.height / 4 for box in others)
            if covers or any(map(area.shared_area, taken[shown])):
                break
            taken[shown].append(area)
            caption = caption._replace(shown=shown)
        captions.append(caption)
    return captions[::-1]
