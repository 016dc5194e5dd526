"""`darknetpy.evaluate`"""

from __future__ import annotations

from darknetpy.api.trained import check_fractions
from darknetpy.errors import DarknetError
from darknetpy.evaluation.assessment import Assessment
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.formats.datafile import read_data
from darknetpy.formats.files import StrPath
from darknetpy.infer.predict import Predictor
from darknetpy.model.devices import DeviceName
from darknetpy.model.loading import open_model


def evaluate(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath,
    *,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    letter_box: bool = False,
    coco: bool = False,
    plots: StrPath | None = None,
    device: DeviceName | None = None,
    precision: str = "fp32",
) -> Evaluation:
    """Score a detector on the .data file's `valid` list, like `detector map` with these flags."""
    check_fractions(iou_thresh=iou_thresh, thresh=thresh)
    if points < 0 or points == 1:
        raise DarknetError("points needs two recall levels at least, or 0 for the area")
    lists, model = read_data(data), open_model(cfg, weights, device, precision)
    assessment = Assessment(lists, model.spec)
    predictor = Predictor(model, letter_box)
    return assessment.run(predictor, iou_thresh, thresh, points, coco, plots)[1]
