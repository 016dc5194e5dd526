"""A review as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from darknetpy.evaluation.review.captions import place_captions
from darknetpy.evaluation.review.pictures import Pictures
from darknetpy.formats.printable import counted, excerpt, printable

_GENERATOR = "darknetpy review"
_SUSPECTS, _WORST_IMAGES, _CLASSES = 50, 24, 200  # the most that are shown; the JSON has more

# What each kind of error is, and what usually helps.
_KINDS = {
    "missed": (
        "A label with no detection on or near it.",
        "Lower the threshold, add such examples, or raise the network's size for small objects.",
    ),
    "background": (
        "A detection near no label of its class.",
        "Add the labels that are missing, and train with images that hold no object.",
    ),
    "wrong_class": (
        "A detection that fits a label of another class.",
        "Check the labels of the classes that are mixed up, and add examples of them.",
    ),
    "poor_box": (
        "A detection of the right class that overlaps its label too little.",
        "Draw the boxes by one rule, train longer, or compute anchors for your boxes.",
    ),
    "duplicate": (
        "A second detection of one label.",
        "Raise the threshold, or look for crowded objects that share one label.",
    ),
}


def is_review_page(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return f'content="{_GENERATOR}"'.encode() in file.read(512)
    return False


def render_page(report: Mapping[str, Any], pictures: Pictures) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, excerpt=excerpt, curve=_curve, title=_title)
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    labelled = [row for row in report["classes"] if row["truths"]]
    return template.render(
        report=report,
        generator=_GENERATOR,
        pictures=pictures,
        next_number=itertools.count().__next__,
        place_captions=place_captions,
        kinds=_KINDS,
        suspects=report["suspects"][:_SUSPECTS],
        worst=report["worst_images"][:_WORST_IMAGES],
        classes=sorted(labelled, key=lambda row: row["ap"])[:_CLASSES],
    )


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _curve(values: Sequence[float], width: int, height: int) -> str:
    """Return the points of an SVG line through F1 at the thresholds 0.01 to 0.99."""
    return " ".join(
        f"{(index + 1) * width / 100:.1f},{(1 - value) * height:.1f}"
        for index, value in enumerate(values)
    )
