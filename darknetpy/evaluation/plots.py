"""Charts: what all share, the precision-recall curves and the confusion matrix.

Matplotlib is imported with the first one, and opens no window.
"""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from darknetpy.evaluation.average_precision import MapTally
from darknetpy.evaluation.evaluation import Evaluation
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


_NAMED_CURVES = 10  # as many as there are colours
_MATRIX_CLASSES = 100
_COUNTED_CLASSES = 25  # with more, a cell has no room for its number


def plot_curves(path: Path, tally: MapTally, evaluation: Evaluation) -> None:
    """Draw precision against recall for each class with truths, and name the commonest."""
    levels = np.linspace(0, 1, 501)
    curves = np.array([np.append(p, 0)[np.searchsorted(r, levels)] for r, p in tally.curves()])
    present = sorted((row for row in evaluation.classes if row.truths), key=lambda c: -c.truths)
    figure = new_figure(800, 700)
    panel = figure.subplots()
    if others := [row.class_id for row in present[_NAMED_CURVES:]]:
        lines = panel.plot(levels, curves[others].T, color="#d9d9d9", linewidth=0.7)
        lines[0].set_label(f"{len(others)} rarer classes")
    for row in present[:_NAMED_CURVES]:
        label = f"{row.class_id} {caption(row.name)}: {row.ap:.1%}"
        panel.plot(levels, curves[row.class_id], label=label)
    label = f"mean of all: {evaluation.map:.1%}"
    panel.plot(levels, curves.mean(0), color="black", linewidth=3, label=label)
    panel.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    panel.set_title(f"Precision and recall at IoU {evaluation.iou_thresh:g}")
    panel.grid(color="#eeeeee")
    panel.legend(title="AP", loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    save_figure(figure, path, fit=True)


def plot_confusion(path: Path, counts: NDArray[np.int32], evaluation: Evaluation) -> None:
    """Draw the confusion matrix, with each cell shaded by its share of the row."""
    classes = evaluation.classes
    commonest = sorted(classes, key=lambda row: -row.truths)[:_MATRIX_CLASSES]
    shown = [*sorted(row.class_id for row in commonest), len(classes)]
    labels = [*(caption(classes[i].name) for i in shown[:-1]), "(background)"]
    cells = counts[np.ix_(shown, shown)]
    shares = cells / np.maximum(counts.sum(1)[shown, None], 1)
    counted = len(shown) <= _COUNTED_CLASSES + 1
    side = max(600, (45 if counted else 18) * len(shown))
    figure = new_figure(side + 100, side)
    panel = figure.subplots()
    image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the row", fraction=0.04, pad=0.02)
    size = 10 if counted else 7
    panel.set_xticks(range(len(shown)), labels, fontsize=size, rotation=90)
    panel.set_yticks(range(len(shown)), labels, fontsize=size)
    for row, column in np.argwhere(cells).tolist() if counted else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        panel.text(column, row, cells[row, column], color=colour, ha="center", va="center")
    part = f", the {len(commonest)} commonest classes" if len(commonest) < len(classes) else ""
    panel.set(xlabel="detected as", ylabel="true class")
    panel.set_title(f"Scores above {evaluation.thresh:g}, IoU {evaluation.iou_thresh:g}{part}")
    save_figure(figure, path, fit=True)
