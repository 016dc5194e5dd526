"""`darknetpy.calibrate`"""

from __future__ import annotations

import functools
import logging
import random
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from darknetpy import values
from darknetpy.api.arguments import fraction, model_of, switch, whole_number
from darknetpy.data.media.images import Pixels
from darknetpy.data.sets.class_set import load_class_set
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import read_ahead
from darknetpy.evaluation.class_labels import labels_in_model_order
from darknetpy.evaluation.classifier import read_leaves, running_accuracy
from darknetpy.evaluation.run_map import MapRun
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.calibration import calibration_path, write_calibration
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.files import StrPath
from darknetpy.formats.lists import read_list
from darknetpy.infer.calibrate import TOLERANCE, Calibrator, Choice
from darknetpy.infer.classify import ClassPredictor, count_classes
from darknetpy.infer.predict import Predictor
from darknetpy.infer.timing import least_seconds
from darknetpy.model.calibrated import with_calibration
from darknetpy.model.model import Model
from darknetpy.results.postprocess import DEFAULT_POSTPROCESS
from darknetpy.results.tiles import tiles_of
from darknetpy.values import checked

logger = logging.getLogger(__name__)

SAMPLES = 100
_NOTABLE_LOSS = 0.015  # of mAP or accuracy
_THRESHOLD = 0.25  # at which detections are timed and counted


@dataclass(frozen=True)
class CalibrationReport:
    """What `calibrate` wrote, and what int8 gains and loses on this machine."""

    path: Path
    images: int  # that it sampled
    listed_images: int  # in the `train` list
    int8_layers: tuple[int, ...]
    sensitive_layers: tuple[int, ...]  # kept in float32 for accuracy's sake
    convolutions: int
    int8_share: float  # of all multiplications
    error: float  # how far int8 moves the results, as `tolerance` counts it
    fp32_seconds: float  # for one image, from pixels to results
    int8_seconds: float
    fp32_score: float | None  # mAP@0.50 or top-1 accuracy; None without a `valid` list
    int8_score: float | None

    @property
    def speedup(self) -> float:
        return self.fp32_seconds / self.int8_seconds


def calibrate(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    samples: int = SAMPLES,
    tolerance: float = TOLERANCE,
    letter_box: bool = False,
    overrides: Mapping[str, object] | None = None,
) -> CalibrationReport:
    """Prepare a trained model for `precision="int8"`, like `darknetpy calibrate`.

    The model's files are given as to `Detector`. The calibration is written beside its weights.
    """
    samples, tolerance = whole_number("samples", samples, 1), fraction("tolerance", tolerance)
    letter_box, lists = (
        switch("letter_box", letter_box),
        read_data(checked("data", data, values.path)),
    )
    model = model_of(checked("cfg", cfg, values.path), weights, "cpu", None, overrides)
    return calibrate_model(model, lists, samples, tolerance, letter_box)


def calibrate_model(
    model: Model,
    data: DataFile,
    samples: int,
    tolerance: float,
    letter_box: bool,
    show_progress: bool = False,
) -> CalibrationReport:
    """`calibrate` for a float32 model that was loaded from files."""
    if model.weights_path is None:
        raise DarknetError("these weights do not fill the network: calibrate a trained model's")
    listed, path = read_list(data.file("train")), calibration_path(model.weights_path)
    score = _scorer(data, model, letter_box) if "valid" in data else None
    bar = functools.partial(tqdm, leave=False, disable=None if show_progress else True)
    with atomic_write(path) as file:  # first, so that a folder which is read-only costs no work
        calibrator = Calibrator(model, letter_box)
        paths = random.Random(0).sample(listed, min(samples, len(listed)))
        count, example = 0, None
        images = read_ahead(paths, model.spec.net.shape.channels)
        for image in bar(images, "Sampling", len(paths), unit="image"):
            if image is not None:
                calibrator.observe(_as_seen(model, image, random.Random(count)))
                count, example = count + 1, image
        if example is None:
            raise data.error("train", "none of the sampled images can be read. Check their paths.")
        with bar(desc="Trying layers", unit="layer") as trials:
            choice = _choose(calibrator, tolerance, trials)
        write_calibration(file, choice.calibration)
    del calibrator
    in_int8 = with_calibration(model)
    seconds = least_seconds([_inference(own, letter_box, example) for own in (model, in_int8)])
    before, after = (score(model), score(in_int8)) if score else (None, None)
    if before is not None and after is not None and before - after > _NOTABLE_LOSS:
        logger.warning("To lose less, calibrate with -tolerance %.2g.", choice.error / 2)
    return CalibrationReport(
        path=path,
        images=count,
        listed_images=len(listed),
        int8_layers=tuple(choice.calibration.layers),
        sensitive_layers=tuple(choice.sensitive),
        convolutions=choice.convolutions,
        int8_share=choice.share,
        error=choice.error,
        fp32_seconds=seconds[0],
        int8_seconds=seconds[1],
        fp32_score=before,
        int8_score=after,
    )


def _as_seen(model: Model, image: Pixels, draws: random.Random) -> Pixels:
    """Return the image, or one of its tiles for a model that was trained on tiles."""
    _, height, width = model.spec.net.shape
    scales = model.tile_scales
    return draws.choice(tiles_of(image, (width, height), scales)) if scales else image


def _choose(calibrator: Calibrator, tolerance: float, bar: tqdm) -> Choice:
    def on_trial(done: int, total: int) -> None:
        bar.total = total
        bar.update(done - bar.n)

    choice = calibrator.choose(tolerance, on_trial)
    if not choice.calibration.layers:
        raise DarknetError(
            f"no layer can run in int8 within a tolerance of {tolerance:g}. Raise -tolerance, "
            "or use fp32."
        )
    return choice


def _inference(model: Model, letter_box: bool, image: Pixels) -> Callable[[], object]:
    if model.spec.heads:
        detect = DEFAULT_POSTPROCESS.with_tiles_of(model).detect
        return functools.partial(detect, Predictor(model, letter_box), [image], _THRESHOLD)
    return functools.partial(ClassPredictor(model), [image])


def _scorer(data: DataFile, model: Model, letter_box: bool) -> Callable[[Model], float]:
    """Check the validation list now, and return what gives a model's mAP or accuracy on it."""
    if model.spec.heads:
        map_run = MapRun(data, model.spec, model.names)

        def mean_average_precision(model: Model) -> float:
            predictor = Predictor(model, letter_box)
            return map_run.run(predictor)[0].map

        return mean_average_precision
    labels = labels_in_model_order(data, count_classes(model.spec), model.names)
    images, leaves = load_class_set(data.valid_list(), labels, False), read_leaves(data, model.spec)

    def accuracy(model: Model) -> float:
        totals = running_accuracy(ClassPredictor(model), images, range(len(images)), 1, 1, leaves)
        return deque(totals, 1)[0].top_1

    return accuracy
