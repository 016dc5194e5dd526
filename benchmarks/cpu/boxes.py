"""From a photo's pixels to its boxes: darknetpy, and each peer with the usual steps around it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers.runtimes import Forward
from darknetpy.layers.yolo import Yolo
from darknetpy.model.spec import read_spec

THRESHOLD, NMS_LIMIT = 0.25, 0.45

Detect = Callable[[], np.ndarray]  # gives rows of x, y, w, h as fractions, score and class


def _photo(folder: Path) -> np.ndarray:
    return cv2.cvtColor(cv2.imread(str(folder / "photo.jpg")), cv2.COLOR_BGR2RGB)


def ours(folder: Path, threads: int, precision: str = "fp32") -> Detect:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    from darknetpy.infer.predict import Predictor
    from darknetpy.model.loading import load_model

    predictor = Predictor(load_model(folder / "net.cfg", folder / "net.weights", "cpu", precision))
    photo = _photo(folder)

    def detect() -> np.ndarray:
        (found,) = predictor([photo], THRESHOLD, NMS_LIMIT)
        boxes, classes = found.scores.nonzero()
        return np.column_stack([found.boxes[boxes], found.scores[boxes, classes], classes])

    return detect


def around(make: Callable[..., Forward], folder: Path, threads: int, *options: object) -> Detect:
    """OpenCV resizes and does NMS. NumPy decodes only the predictions whose objectness passes."""
    forward, spec, photo = (
        make(folder, threads, *options),
        read_spec(folder / "net.cfg"),
        _photo(folder),
    )
    size = spec.net.shape.width, spec.net.shape.height
    cv2.setNumThreads(1)  # its idle threads would hinder the runtime's

    def detect() -> np.ndarray:
        outputs = forward(cv2.dnn.blobFromImage(photo, 1 / 255, size))
        pairs = zip(spec.heads, outputs, strict=True)
        rows = np.concatenate([_decode(head, x[0], size) for head, x in pairs])
        corners = np.column_stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        classes = rows[:, 5].astype(np.int32)
        kept = cv2.dnn.NMSBoxesBatched(corners, rows[:, 4].astype("f"), classes, 0, NMS_LIMIT)
        return rows[list(kept)]

    return detect


def _decode(head: Yolo, x: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    assert not head.new_coords
    raw = x.reshape(len(head.mask), -1, *x.shape[1:])
    anchors, rows, columns = np.nonzero(raw[:, 4] > np.log(THRESHOLD / (1 - THRESHOLD)))
    raw = raw[anchors, :, rows, columns]
    squashed = 1 / (1 + np.exp(-raw))
    offsets = squashed[:, :2] * head.scale_x_y - (head.scale_x_y - 1) / 2
    centres = (np.column_stack([columns, rows]) + offsets) / x.shape[:0:-1]
    sides = np.exp(raw[:, 2:4]) * np.array(head.anchors)[np.array(head.mask)[anchors]] / size
    scores = squashed[:, 4:5] * squashed[:, 5:]
    boxes, classes = np.nonzero(scores > THRESHOLD)
    return np.column_stack([centres[boxes], sides[boxes], scores[boxes, classes], classes])


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether each has the other's sure boxes. OpenCV's resize differs a little from Darknet's."""
    for own, other in (first, second), (second, first):
        sure = own[own[:, 4] > 0.5]
        near = (abs(sure[:, None, :4] - other[:, :4]) < 0.05).all(2)
        if not (len(sure) and (near & (sure[:, None, 5] == other[:, 5])).any(1).all()):
            return False
    return True
