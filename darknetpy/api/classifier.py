"""`Classifier` and its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from darknetpy.api.arguments import CfgOrNetwork, model_of, whole_number
from darknetpy.api.images import Image, LoadedImage, for_each
from darknetpy.formats.files import StrPath
from darknetpy.infer.classify import ClassPredictor, best_classes
from darknetpy.model.devices import DeviceName


@dataclass(frozen=True, eq=False)
class Classification:
    """One image's likeliest classes, the best first."""

    names: list[str]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]


class Classifier:
    """Gives the scores of `classifier predict`. The arguments are those of `Detector`."""

    def __init__(
        self,
        cfg: CfgOrNetwork,
        weights: StrPath | None = None,
        names: StrPath | Sequence[str] | None = None,
        device: DeviceName | None = None,
        *,
        precision: str | None = None,
        overrides: Mapping[str, object] | None = None,
    ) -> None:
        model = model_of(cfg, weights, device, precision, overrides, names)
        self._predictor, self.names = ClassPredictor(model), model.class_names

    @overload
    def classify(  # type: ignore[overload-overlap]
        self, image: Image, top: int = ..., *, batch: int = ...
    ) -> Classification: ...

    @overload
    def classify(
        self, image: Iterable[Image], top: int = ..., *, batch: int = ...
    ) -> list[Classification]: ...

    def classify(
        self, image: Image | Iterable[Image], top: int = 5, *, batch: int = 8
    ) -> Classification | list[Classification]:
        """Return the `top` classes of an image, or of each of many, as `Detector` takes them."""
        top = whole_number("top", top, 1)

        def work(images: list[LoadedImage]) -> list[Classification]:
            scores = self._predictor([loaded.pixels for loaded in images])
            return [
                Classification([self.names[i] for i in best], own[best], best.astype(np.int64))
                for own, best in zip(scores, best_classes(scores, top), strict=True)
            ]

        return for_each(image, work, self._predictor.channels, batch)
