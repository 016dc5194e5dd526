"""`Detector`, which finds and tracks objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import overload

from darknetpy import values
from darknetpy.api.arguments import CfgOrNetwork, class_names, fraction, model_of, switch
from darknetpy.api.detections import Detections
from darknetpy.api.images import Image, LoadedImage, for_each
from darknetpy.api.tracking import Tracks
from darknetpy.data.media.images import Pixels
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import Predictor
from darknetpy.model.devices import DeviceName
from darknetpy.results.postprocess import PostprocessOptions
from darknetpy.results.video_input import detect_in_frame
from darknetpy.results.visible import VisibleDetections


class Detector:
    """Finds what `detector test` finds. Several threads may use one Detector at once."""

    def __init__(
        self,
        cfg: CfgOrNetwork,
        weights: StrPath | None = None,
        names: StrPath | Sequence[str] | None = None,
        device: DeviceName | None = None,
        *,
        letter_box: bool = False,
        precision: str | None = None,
        overrides: Mapping[str, object] | None = None,
        hier: float = 0.5,
        tile: bool = False,
        agnostic: bool = False,
    ) -> None:
        """Open a cfg with its weights, or copy a Network's weights as they are now.

        `names` is a file or a list; without it, classes are named by their numbers.
        `device` is a GPU's number, "cpu" or a torch device; by default GPU 0, else the CPU.
        `overrides` replaces keys of [net], such as `width`. The others are like their flags.
        """
        self._tile, self._agnostic = switch("tile", tile), switch("agnostic", agnostic)
        options = switch("letter_box", letter_box), fraction("hier", hier)
        self._predictor = Predictor(model_of(cfg, weights, device, precision, overrides), *options)
        self.names = class_names(names, self._predictor.head.classes)

    @overload
    def detect(  # type: ignore[overload-overlap]
        self, image: Image, thresh: float = ..., nms: float = ..., *, batch: int = ...,
        tile: bool | None = ..., agnostic: bool | None = ...,
    ) -> Detections: ...  # fmt: skip

    @overload
    def detect(
        self, image: Iterable[Image], thresh: float = ..., nms: float = ..., *, batch: int = ...,
        tile: bool | None = ..., agnostic: bool | None = ...,
    ) -> list[Detections]: ...  # fmt: skip

    def detect(
        self,
        image: Image | Iterable[Image],
        thresh: float = 0.25,
        nms: float = 0.45,
        *,
        batch: int = 8,
        tile: bool | None = None,
        agnostic: bool | None = None,
    ) -> Detections | list[Detections]:
        """Detect in a path, a file's bytes, an OpenCV (BGR) array or a PIL image, or in many.

        Scores are above `thresh`. A box goes if it overlaps a better one of its class by more
        than `nms`, unless that is 0. A list is run `batch` images at a time.
        `tile` and `agnostic` replace the Detector's own for this call.
        """
        thresh, postprocess = fraction("thresh", thresh), self._postprocess(nms, tile, agnostic)

        def work(images: list[LoadedImage]) -> list[Detections]:
            found = postprocess.detect(self._predictor, [one.pixels for one in images], thresh)
            pairs = zip(found, images, strict=True)
            return [Detections(VisibleDetections(boxes, self.names), one) for boxes, one in pairs]

        return for_each(image, work, self._predictor.channels, batch)

    def track(self, video: StrPath | int, thresh: float = 0.25, nms: float = 0.45) -> Tracks:
        """Follow the objects in a video file, a URL or a camera, as `detector demo -track` does.

        Iterate over the result for each frame's Detections. Its `counts` has the totals.
        """
        thresh, postprocess = fraction("thresh", thresh), self._postprocess(nms)

        def detect(frame: Pixels) -> VisibleDetections:
            return VisibleDetections(
                detect_in_frame(self._predictor, postprocess, frame, thresh), self.names
            )

        if isinstance(video, int):
            return Tracks(values.checked("a camera", video, values.integer(0, 9999)), detect)
        return Tracks(values.checked("video", video, values.path), detect)

    def _postprocess(
        self, nms: float, tile: bool | None = None, agnostic: bool | None = None
    ) -> PostprocessOptions:
        return PostprocessOptions(
            fraction("nms", nms),
            self._tile if tile is None else switch("tile", tile),
            self._agnostic if agnostic is None else switch("agnostic", agnostic),
        )
