"""Generates a small detection project: discs, squares and triangles on noisy backgrounds.

    python -m benchmarks.shapes FOLDER

`make demo` trains on it, and so do the tests and benchmarks that need no real photos.
"""

from __future__ import annotations

import sys
from pathlib import Path

import cv2
import numpy as np

NAMES = ("disc", "square", "triangle")
SIDE = 128  # of the images

NET = {
    "batch": 16, "subdivisions": 1, "width": 96, "height": 96, "channels": 3, "momentum": 0.9,
    "decay": 0.0005, "saturation": 1.5, "exposure": 1.5, "hue": 0.1, "learning_rate": 0.005,
    "burn_in": 50, "max_batches": 800, "policy": "steps", "steps": "600,720", "scales": ".1,.1",
}  # fmt: skip


def convolution(filters: int, size: int = 3, stride: int = 1) -> str:
    return (
        f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize={size}\nstride={stride}\n"
        "pad=1\nactivation=leaky\n\n"
    )


BODY = "".join(
    convolution(*shape) for shape in [(16, 3, 2), (32, 3, 2), (32,), (64, 3, 2), (64,), (64,)]
)

HEAD = """[convolutional]
filters=24
size=1
activation=linear

[yolo]
mask=0,1,2
anchors=16,16, 24,24, 34,34
num=3
classes=3
jitter=.1
ignore_thresh=.7
scale_x_y=1.1
"""


def cfg_text(layers: str = BODY + HEAD, **net: object) -> str:
    """Keyword arguments replace or add keys of [net]."""
    return "[net]\n" + "".join(f"{k}={v}\n" for k, v in {**NET, **net}.items()) + "\n" + layers


def draw_scene(rng: np.random.Generator, count: int) -> tuple[np.ndarray, str]:
    """A picture with `count` shapes, at most one in each quarter, and its label file."""
    backdrop = cv2.resize(rng.uniform(0, 90, (4, 4, 3)), (SIDE, SIDE))
    image = (backdrop + rng.normal(0, 4, backdrop.shape)).clip(0, 255).astype(np.uint8)
    rows, half = [], SIDE // 2
    for quarter in rng.permutation(4)[:count].tolist():
        kind, radius = int(rng.integers(3)), int(rng.integers(10, 24))
        x, y = (half * at + int(rng.integers(radius, half - radius)) for at in divmod(quarter, 2))
        colour = rng.permutation([255, *rng.integers(90, 256, 2)]).tolist()
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        if NAMES[kind] == "disc":
            cv2.circle(image, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)
        elif NAMES[kind] == "square":
            cv2.rectangle(image, (left, top), (right, bottom), colour, cv2.FILLED)
        else:
            corners = np.array([[x, top], [right, bottom], [left, bottom]], np.int32)
            cv2.fillConvexPoly(image, corners, colour, cv2.LINE_AA)
        side = (2 * radius + 1) / SIDE
        rows.append(f"{kind} {(x + 0.5) / SIDE:.6f} {(y + 0.5) / SIDE:.6f} {side:.6f} {side:.6f}\n")
    return image, "".join(rows)


def make_project(folder: Path, train: int = 400, valid: int = 80, cfg: str | None = None) -> None:
    """Write images/, the two lists, obj.names, obj.data and net.cfg. Every fifth image is empty."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("valid", valid)):
        paths = [f"images/{split}{number}.jpg" for number in range(count)]
        for number, path in enumerate(paths):
            image, labels = draw_scene(rng, (number + 4) % 5)
            (folder / path).write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
            (folder / path).with_suffix(".txt").write_text(labels)
        (folder / f"{split}.txt").write_text("".join(f"{path}\n" for path in paths))
    (folder / "obj.names").write_text("".join(f"{name}\n" for name in NAMES))
    (folder / "obj.data").write_text(
        "classes = 3\ntrain = train.txt\nvalid = valid.txt\nnames = obj.names\nbackup = backup\n"
    )
    (folder / "net.cfg").write_text(cfg or cfg_text())


if __name__ == "__main__":
    make_project(Path(sys.argv[1]))
