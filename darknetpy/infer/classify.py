"""From images to class scores: Darknet's resize, its centre crop and the forward pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.infer.backends.stages import Batch, to_host
from darknetpy.infer.plan import compile
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec

# Only the centre is kept, so a thinner strip is cut before its resizing can exhaust the memory.
_LONGEST_ASPECT = 64


def count_classes(spec: NetworkSpec) -> int:
    """The length of a classifier's output; an error for a detector."""
    if spec.heads:
        raise DarknetError(
            f"this is a detector, with a [{spec.heads[-1].section.name}] layer. "
            "Use a classifier's cfg, or the `detector` commands",
            spec.path,
        )
    return spec.classes


class ClassPredictor:
    """Classifies with a model: it fits images to the network, and calls a plan."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.spec, self.device, self.classes = model.spec, model.device, count_classes(model.spec)
        self.channels, self.height, self.width = self.spec.net.shape
        self._plan = compile(model)

    def __reduce__(self) -> tuple[type[ClassPredictor], tuple[Model]]:
        return ClassPredictor, (self.model,)

    def __call__(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """(images, classes) scores, for (height, width, channels) images of any sizes."""
        return self.forward([self.fit(image) for image in images])

    def fit(self, image: NDArray[np.uint8]) -> Batch:
        """Scale the short side to the network's width, and crop. An overhang repeats the edge."""
        short = min(image.shape[:2])
        cut_y, cut_x = (max(side - _LONGEST_ASPECT * short, 0) // 2 for side in image.shape[:2])
        image = image[cut_y : -cut_y or None, cut_x : -cut_x or None]
        down, across = (side * self.width // short for side in image.shape[:2])
        pixels = self._plan.resize(image, down, across, [0, 0, across, down])
        left, top = (across - self.width) // 2, int((down - self.height) / 2)
        rows = np.arange(top, top + self.height).clip(0, down - 1)
        return pixels[rows, left : left + self.width]

    def forward(self, fitted: Sequence[Batch]) -> NDArray[np.float32]:
        if not fitted:
            return np.zeros((0, self.classes), np.float32)
        (output,) = self._plan(self._plan.stack(fitted))
        # A copy, because a plan may use its output's memory again.
        scores = np.array(to_host(output), np.float32).reshape(len(fitted), -1)
        tree = self.spec.tree
        return tree.absolute(scores) if tree else scores


def best_classes(scores: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Return the best classes along the last axis. A tie goes to the lower, as in Darknet."""
    return np.argsort(-scores, kind="stable")[..., :count]
