"""`Detector`, which finds and tracks objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, overload

from darknetpy import values
from darknetpy.api.arguments import CfgOrNetwork, fraction, model_of, switch, threshold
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

Threshold: TypeAlias = float | Literal["best"]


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
        tile: bool | None = None,
        agnostic: bool = False,
    ) -> None:
        """Open a model, a cfg with its weights, or a copy of a Network as it is now.

        A model is weights that darknetpy trained, a model's .zip, or a name such as "yolov4-tiny".
        `names` is a file or a list; by default the model's own, else the classes' numbers.
        `device` is a GPU's number, "cpu" or a torch device; by default GPU 0, else the CPU.
        `overrides` replaces keys of [net], such as `width`. The others are like their flags.
        """
        tile = None if tile is None else switch("tile", tile)
        postprocess = PostprocessOptions(tile=bool(tile), agnostic=switch("agnostic", agnostic))
        options = switch("letter_box", letter_box), fraction("hier", hier)
        model = model_of(cfg, weights, device, precision, overrides, names)
        self._predictor = Predictor(model, *options)
        self._options = postprocess.with_tiles_of(model, tile)
        self.names, self.best_thresh = model.class_names, model.best_thresh

    @overload
    def detect(  # type: ignore[overload-overlap]
        self, image: Image, thresh: Threshold = ..., nms: float = ..., *, batch: int = ...,
        tile: bool | None = ..., agnostic: bool | None = ...,
    ) -> Detections: ...  # fmt: skip

    @overload
    def detect(
        self, image: Iterable[Image], thresh: Threshold = ..., nms: float = ..., *,
        batch: int = ..., tile: bool | None = ..., agnostic: bool | None = ...,
    ) -> list[Detections]: ...  # fmt: skip

    def detect(
        self,
        image: Image | Iterable[Image],
        thresh: Threshold = 0.25,
        nms: float = 0.45,
        *,
        batch: int = 8,
        tile: bool | None = None,
        agnostic: bool | None = None,
    ) -> Detections | list[Detections]:
        """Detect in a path, a file's bytes, an OpenCV (BGR) array or a PIL image, or in many.

        Scores are above `thresh`, where "best" is the model's `best_thresh`. A box goes if it
        overlaps a better one of its class by more than `nms`, unless that is 0. A list or a folder
        is run `batch` images at a time.
        `tile` and `agnostic` replace the Detector's own for this call.
        """
        lowest = threshold(self._predictor.model, thresh)
        postprocess = self._postprocess(nms, tile, agnostic)

        def work(images: list[LoadedImage]) -> list[Detections]:
            found = postprocess.detect(
                self._predictor, [loaded.pixels for loaded in images], lowest
            )
            pairs = zip(found, images, strict=True)
            return [Detections(VisibleDetections(raw, self.names), loaded) for raw, loaded in pairs]

        return for_each(image, work, self._predictor.channels, batch)

    def track(
        self,
        video: StrPath | int,
        thresh: Threshold = 0.25,
        nms: float = 0.45,
        *,
        insecure: bool = False,
    ) -> Tracks:
        """Follow the objects in a video, a folder of frames, a URL or a camera, like `-track`.

        Iterate over the result for each frame's Detections. Its `counts` has the totals.
        `insecure` accepts any certificate from an https camera.
        """
        lowest, postprocess = threshold(self._predictor.model, thresh), self._postprocess(nms)

        def detect(frame: Pixels) -> VisibleDetections:
            return VisibleDetections(
                detect_in_frame(self._predictor, postprocess, frame, lowest), self.names
            )

        insecure = switch("insecure", insecure)
        if isinstance(video, int):
            return Tracks(values.checked("a camera", video, values.integer(0, 9999)), detect)
        return Tracks(values.checked("video", video, values.path), detect, insecure)

    def _postprocess(
        self, nms: float, tile: bool | None = None, agnostic: bool | None = None
    ) -> PostprocessOptions:
        return replace(
            self._options,
            nms=fraction("nms", nms),
            tile=self._options.tile if tile is None else switch("tile", tile),
            tile_scales=self._predictor.model.tile_scales,
            agnostic=self._options.agnostic if agnostic is None else switch("agnostic", agnostic),
        )
