"""Compares what another runtime gets from an exported model with our own results."""

from __future__ import annotations

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknetpy.errors import DarknetError
from darknetpy.infer.backends.stages import to_host
from darknetpy.infer.graph import ROWS
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model

Results = dict[str, NDArray[np.float32]]

YOLOV8_OUTPUT = "output0"

# A value may be off by this share of itself, or of the floor if it is smaller than that.
_TOLERANCE = {False: 0.002, True: 0.2}  # by `half`
_FLOOR = {"boxes": 0.1, "scores": 0.01}


class FailedCheck(DarknetError):
    def __init__(self, finding: str) -> None:
        super().__init__(f"the exported model failed its check, and was not written: {finding}")


class Probe:
    """Two synthetic pictures, and the results that an export of the model must give for them."""

    def __init__(self, model: Model) -> None:
        self.images = _detailed_pictures(*model.spec.net.shape)
        self.expected = own_results(model, self.images)
        if not all(np.isfinite(values).all() for values in self.expected.values()):
            raise DarknetError(
                "these weights give infinite or NaN results, so no export can be checked: "
                "export a checkpoint that has been trained further"
            )

    def compare(self, results: Results, half: bool) -> float:
        """Return the largest relative difference, or raise if it is too large."""
        largest = 0.0
        for key, differences in self._differences(results, self.expected).items():
            if not (difference := float(differences.max())) <= _TOLERANCE[half]:
                remedy = ". This network needs more precision: leave out -fp16" if half else ""
                raise FailedCheck(f"`{key}` is off by up to {difference:.1%}{remedy}")
            largest = max(largest, difference)
        return largest

    def compare_int8(self, results: Results, calibrated: Model) -> float:
        """Return the mean relative difference from our int8, or raise if it is too large.

        A value that rounds to the next level in another runtime changes the roundings after it, so
        two right results can differ by about as much as each differs from float32.
        """
        ours, largest = own_results(calibrated, self.images), 0.0
        noise = self._differences(ours, self.expected)
        for key, differences in self._differences(results, ours).items():
            if not (difference := float(differences.mean())) <= 2 * noise[key].mean() + 1e-5:
                raise FailedCheck(f"in int8, `{key}` is off by {difference:.1%} on average")
            largest = max(largest, difference)
        return largest

    def _differences(self, results: Results, expected: Results) -> Results:
        if YOLOV8_OUTPUT in results:
            rows = results[YOLOV8_OUTPUT].swapaxes(1, 2)
            size = np.array(self.images.shape[:1:-1] * 2, np.float32)
            results = {"boxes": rows[..., :4] / size, "scores": rows[..., 4:]}
        differences = {}
        for key, ours in expected.items():
            if (theirs := results[key]).shape != ours.shape:
                raise FailedCheck(f"`{key}` has the shape {theirs.shape}, not {ours.shape}")
            differences[key] = abs(theirs - ours) / np.maximum(abs(ours), _FLOOR[key])
        return differences


def own_results(model: Model, images: Tensor) -> Results:
    """Return `boxes` and `scores` as the commands compute them, on the native kernels."""
    if not model.spec.heads:
        return {"scores": to_host(compile(model)(images.numpy())[0]).reshape(len(images), -1)}
    rows = to_host(compile(model, [ROWS])(images.numpy())[0])
    return {"boxes": rows[..., :4], "scores": rows[..., 5:]}


def _detailed_pictures(channels: int, height: int, width: int) -> Tensor:
    """Two pictures with detail at every scale. Plain noise would excite a network little."""
    rng = np.random.default_rng(0)
    planes = [
        sum(cv2.resize(rng.normal(0, 0.15, (n, n)), (width, height)) for n in (3, 7, 17, 41, 99))
        for _ in range(2 * channels)
    ]
    return torch.tensor(0.5 + np.array(planes)).clamp(0, 1).float().view(2, channels, height, width)
