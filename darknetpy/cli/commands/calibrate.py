"""`calibrate`"""

from __future__ import annotations

import logging
import random
from collections import deque
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from darknetpy.cli.networks import read_cfg_argument
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.class_set import load_class_set, read_class_labels
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import read_ahead
from darknetpy.evaluation.classifier import read_leaves, running_accuracy
from darknetpy.evaluation.run_map import Assessment
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.calibration import Calibration, calibration_path, write_calibration
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.lists import read_list
from darknetpy.formats.printable import printable
from darknetpy.infer.calibrate import TOLERANCE, Calibrator, Choice
from darknetpy.infer.classify import ClassPredictor, count_classes
from darknetpy.infer.predict import Predictor
from darknetpy.model.calibrated import model_digest, with_calibration
from darknetpy.model.loading import load_model
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec

logger = logging.getLogger(__name__)

SAMPLES = 100
_NOTABLE_LOSS = 0.015  # of mAP or accuracy


def calibrate(arguments: Arguments) -> None:
    letter_box, tolerance = (
        arguments.get("letter_box", False),
        arguments.get("tolerance", TOLERANCE),
    )
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        listed = read_list(data.file("train"))
        score = _scorer(data, spec, letter_box) if "valid" in data else None
        model = load_model(spec, arguments["weights"], "cpu")
    path = calibration_path(Path(arguments["weights"]))
    with atomic_write(path) as file:  # first, so that a folder which is read-only costs no work
        calibrator = Calibrator(model, letter_box)
        paths = random.Random(0).sample(listed, min(arguments.get("samples", SAMPLES), len(listed)))
        count = _observe(calibrator, paths, spec.net.shape.channels)
        if not count:
            raise data.error("train", "none of the sampled images can be read. Check their paths.")
        choice = _choose(calibrator, tolerance)
        write_calibration(file, Calibration(model_digest(model), choice.ranges))
    print(f"Wrote {printable(str(path))}, from {count} of the {len(listed)} training images.")
    print(
        f"{len(choice.ranges)} of {choice.convolutions} convolutions run in int8, with "
        f"{choice.share:.0%} of the multiplications. They move the results by {choice.error:.1%}."
    )
    if choice.sensitive:
        print(f"Sensitive layers, kept in float32: {', '.join(map(str, choice.sensitive))}.")
    if not score:
        print("The .data file has no `valid` list, so accuracy is not compared.")
        return
    before, after = score(model), score(with_calibration(model))
    name = "mAP@0.50" if spec.heads else "Top-1 accuracy"
    print(f"{name}: {before:.4f} in float32, {after:.4f} in int8.")
    if before - after > _NOTABLE_LOSS:
        logger.warning("To lose less, calibrate with -tolerance %.2g.", choice.error / 2)


def _observe(calibrator: Calibrator, paths: list[Path], channels: int) -> int:
    """Pass the images to the calibrator, and return how many could be read."""
    count = 0
    images = read_ahead(paths, channels)
    for image in tqdm(images, "Sampling", len(paths), leave=False, unit="image", disable=None):
        if image is not None:
            calibrator.observe(image)
            count += 1
    return count


def _choose(calibrator: Calibrator, tolerance: float) -> Choice:
    with tqdm(desc="Trying layers", leave=False, unit="layer", disable=None) as bar:

        def on_trial(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        choice = calibrator.choose(tolerance, on_trial)
    if not choice.ranges:
        raise DarknetError(
            f"no layer can run in int8 within a tolerance of {tolerance:g}. Raise -tolerance, "
            "or use fp32."
        )
    return choice


def _scorer(data: DataFile, spec: NetworkSpec, letter_box: bool) -> Callable[[Model], float]:
    """Check the validation list now, and return what gives a model's mAP or accuracy on it."""
    if spec.heads:
        assessment = Assessment(data, spec)

        def mean_average_precision(model: Model) -> float:
            return assessment.run(Predictor(model, letter_box), 0.5, 0.25, 0, False, None)[0].map

        return mean_average_precision
    labels = read_class_labels(data, count_classes(spec))
    images, leaves = load_class_set(data.valid_list(), labels, False), read_leaves(data, spec)

    def accuracy(model: Model) -> float:
        totals = running_accuracy(ClassPredictor(model), images, range(len(images)), 1, 1, leaves)
        return deque(totals, 1)[0].top_1

    return accuracy
