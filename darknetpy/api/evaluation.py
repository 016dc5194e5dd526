"""`darknetpy.evaluate`"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from darknetpy import values
from darknetpy.api.arguments import (
    CfgOrNetwork,
    fraction,
    model_of,
    switch,
    threshold,
    whole_number,
)
from darknetpy.errors import DarknetError
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.run_map import MapRun
from darknetpy.formats.datafile import read_data
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import Predictor
from darknetpy.model.devices import DeviceName
from darknetpy.results.postprocess import PostprocessOptions
from darknetpy.values import checked


def evaluate(
    data: StrPath,
    cfg: CfgOrNetwork,
    weights: StrPath | None = None,
    *,
    iou_thresh: float = 0.5,
    thresh: float | Literal["best"] = 0.25,
    points: int = 0,
    letter_box: bool = False,
    coco: bool = False,
    plots: StrPath | None = None,
    review: StrPath | None = None,
    device: DeviceName | None = None,
    precision: str | None = None,
    overrides: Mapping[str, object] | None = None,
    nms: float = 0.45,
    tile: bool | None = None,
    agnostic: bool = False,
    split: str = "valid",
) -> Evaluation:
    """Score a detector on one of the .data file's lists, like `detector map` with these flags.

    The detector is given as to `Detector`.
    """
    iou_thresh = fraction("iou_thresh", iou_thresh)
    if (points := whole_number("points", points, 0)) == 1:
        raise DarknetError("points needs two recall levels at least, or 0 for the area")
    tile = None if tile is None else switch("tile", tile)
    postprocess = PostprocessOptions(fraction("nms", nms), bool(tile), switch("agnostic", agnostic))
    letter_box, coco = switch("letter_box", letter_box), switch("coco", coco)
    split = checked("split", split, values.choice("valid", "test", "train"))
    plots, review = _folder("plots", plots), _folder("review", review)
    lists = read_data(checked("data", data, values.path))
    model = model_of(cfg, weights, device, precision, overrides)
    limits = iou_thresh, threshold(model, thresh)
    map_run = MapRun(lists, model.spec, model.names, split)
    postprocess = postprocess.with_tiles_of(model, tile)
    predictor = Predictor(model, letter_box)
    return map_run.run(
        predictor, *limits, points, coco, plots, review=review, postprocess=postprocess
    )[1]


def _folder(name: str, value: object) -> str | None:
    return None if value is None or value is False else checked(name, value, values.path)
