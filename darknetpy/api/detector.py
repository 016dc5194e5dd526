"""`Detector` and what it finds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import overload

import cv2
import numpy as np
from numpy.typing import NDArray

from darknetpy.api.images import Image, Loaded, for_each
from darknetpy.api.trained import check_fractions, class_names
from darknetpy.data.media.images import read_image
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import Predictor
from darknetpy.infer.shown import Shown
from darknetpy.model.devices import DeviceName
from darknetpy.model.loading import open_model


class Detections:
    """One image's detections: a row for each box and class, the best first."""

    boxes: NDArray[np.float32]  # x1, y1, x2, y2 in the image's pixels; they may overhang it
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    names: list[str]  # of each row's class

    def __init__(self, shown: Shown, image: Loaded) -> None:
        self._shown, self._source = shown, image.source
        rows, class_ids = shown.scores.nonzero()
        scores = shown.scores[rows, class_ids]
        order = np.argsort(-scores, kind="stable")
        centres, sizes = np.hsplit(shown.boxes[rows[order]], 2)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        self.boxes = (corners * np.tile(image.pixels.shape[1::-1], 2)).astype(np.float32)
        self.scores = scores[order].astype(np.float32)
        self.class_ids = class_ids[order].astype(np.int64)
        self.names = [shown.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        rows = [f"{n} {s:.2f}" for n, s in zip(self.names[:8], self.scores, strict=False)]
        more = f", and {len(self) - 8} more" if len(self) > 8 else ""
        return f"Detections({', '.join(rows)}{more})"

    def draw(self) -> NDArray[np.uint8]:
        """A copy of the image with boxes and captions, as a BGR array for `cv2.imwrite`."""
        image = read_image(self._source) if isinstance(self._source, Path) else self._source
        return np.asarray(cv2.cvtColor(self._shown.drawn_on(image), cv2.COLOR_RGB2BGR), np.uint8)

    def to_json(self) -> str:
        """An object like those in the array that `detector test -out` writes."""
        path = str(self._source) if isinstance(self._source, Path) else None
        return self._shown.json_frame(1, path)


class Detector:
    """Finds what `detector test` finds. Several threads may use one Detector at once."""

    def __init__(
        self,
        cfg: StrPath,
        weights: StrPath,
        names: StrPath | Sequence[str] | None = None,
        device: DeviceName | None = None,
        *,
        letter_box: bool = False,
        precision: str = "fp32",
    ) -> None:
        """`names` is a file or a list; without it, classes are named by their numbers.

        `device` is a GPU's number, "cpu" or a torch device; by default GPU 0, else the CPU.
        On a GPU, `precision` may also be "tf32", "bf16" or "fp16".
        """
        self._predictor = Predictor(open_model(cfg, weights, device, precision), letter_box)
        self.names = class_names(names, self._predictor.head.classes)

    @overload
    def detect(  # type: ignore[overload-overlap]
        self, image: Image, thresh: float = ..., nms: float = ..., *, batch: int = ...
    ) -> Detections: ...

    @overload
    def detect(
        self, image: Iterable[Image], thresh: float = ..., nms: float = ..., *, batch: int = ...
    ) -> list[Detections]: ...

    def detect(
        self,
        image: Image | Iterable[Image],
        thresh: float = 0.25,
        nms: float = 0.45,
        *,
        batch: int = 8,
    ) -> Detections | list[Detections]:
        """Detect in a path, an OpenCV (BGR) array or a PIL image, or in a list of them.

        Scores are above `thresh`. A box goes if it overlaps a better one of its class by more
        than `nms`, unless that is 0. A list is run `batch` images at a time.
        """
        check_fractions(thresh=thresh, nms=nms)

        def work(images: list[Loaded]) -> list[Detections]:
            found = self._predictor([one.pixels for one in images], thresh, nms)
            pairs = zip(found, images, strict=True)
            return [Detections(Shown(boxes, self.names), one) for boxes, one in pairs]

        return for_each(image, work, self._predictor.channels, batch)
