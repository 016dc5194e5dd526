"""`darknetpy.shrink`"""

from __future__ import annotations

import logging
import os
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknetpy import values
from darknetpy.api.arguments import model_of
from darknetpy.api.training import train
from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import read_ahead
from darknetpy.evaluation.evaluation import Evaluation
from darknetpy.evaluation.run_map import MapRun
from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.files import StrPath
from darknetpy.formats.lists import read_list
from darknetpy.formats.model_record import write_record
from darknetpy.formats.section import without_warnings
from darknetpy.formats.weights import write_weights
from darknetpy.infer.predict import Predictor
from darknetpy.infer.timing import least_seconds
from darknetpy.model.loading import load_model
from darknetpy.model.model import Model
from darknetpy.model.records import cfg_text, make_record
from darknetpy.model.smaller_inputs import smaller_inputs
from darknetpy.model.spec import parse_spec
from darknetpy.signals import Interrupted
from darknetpy.training.options import CHECKS
from darknetpy.values import checked

logger = logging.getLogger(__name__)

_THRESHOLD = 0.25  # at which detections are timed
_SHAPE_SAMPLES = 31  # images
_RETRAINING = {"batch": 16, "max_batches": 1000}  # the deadline replaces the latter


@dataclass(frozen=True)
class ShrinkReport:
    """What `shrink` wrote. Each pair is before and after."""

    cfg: Path
    weights: Path
    sizes: tuple[tuple[int, int], tuple[int, int]]  # width and height
    seconds: tuple[float, float]  # for one image, from pixels to boxes
    maps: tuple[float, float]

    @property
    def speedup(self) -> float:
        return self.seconds[0] / self.seconds[1]


class _Scored(NamedTuple):
    model: Model
    evaluation: Evaluation


def shrink(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    out: StrPath = "small",
    speedup: float | None = None,
    fps: float | None = None,
    time: str | float = "15m",
    gpus: str | int | Sequence[str | int] | None = None,
    seed: int | None = None,
    overrides: Mapping[str, object] | None = None,
    quiet: bool = False,
) -> ShrinkReport:
    """Make a detector faster by a smaller input, and retrain it, like `darknetpy shrink`.

    The model's files are given as to `Detector`. It is timed on the first of `gpus`.
    """
    if speedup is not None and fps is not None:
        raise DarknetError("speedup and fps each set the goal: give one of them")
    speedup = checked("speedup", 2 if speedup is None else speedup, values.number(1.01, 1000))
    fps = None if fps is None else checked("fps", fps, values.number(0.001))
    seconds, stem = (
        checked("time", time, CHECKS["time"]),
        _free_stem(checked("out", out, values.path)),
    )
    devices = [] if gpus is None else checked("gpus", gpus, values.devices)
    lists = read_data(checked("data", data, values.path))
    model = model_of(
        checked("cfg", cfg, values.path), weights, next(iter(devices), None), None, overrides
    )
    if model.tile_scales:
        raise DarknetError("this model looks at tiles, so a smaller input only makes more of them")
    score, images = _scorer(lists), _sample_images(lists, model)
    before = score(model)

    def is_fast_enough(smaller: Model) -> bool:
        old, new = _seconds([model, smaller], images[0])
        return new <= (1 / fps if fps else old / speedup)

    if fps and is_fast_enough(model):
        raise DarknetError(f"this model already does {fps:g} images a second here: ask for more")
    resized = max(map(score, _candidates(model, images, is_fast_enough)), key=_map)
    logger.info(
        "At %dx%d the mAP is %.4f before training, against %.4f.",
        *(*_size(resized.model), _map(resized), _map(before)),
    )
    trained = _retrain(resized.model, lists, stem, seconds, devices, seed, quiet)
    after = max(score(trained), resized, key=_map)
    paths = _write(after, stem)
    old, new = _seconds([model, after.model], images[0])
    sizes = _size(model), _size(after.model)
    return ShrinkReport(*paths, sizes, (old, new), (_map(before), _map(after)))


def _free_stem(out: str) -> Path:
    stem = Path(out.removesuffix(".weights").removesuffix(".cfg"))
    for suffix in "cfg", "weights", "names":
        if os.path.lexists(taken := f"{stem}.{suffix}"):
            raise DarknetError("this exists, and is not overwritten. Give another -out.", taken)
    make_folder(stem.parent)
    return stem


def _scorer(data: DataFile) -> Callable[[Model], _Scored]:
    def score(model: Model) -> _Scored:
        map_run = MapRun(data, model.spec, model.names)
        return _Scored(model, map_run.run(Predictor(model))[1])

    return score


def _sample_images(data: DataFile, model: Model) -> list[Pixels]:
    listed = read_list(data.valid_list())
    paths = listed[:: max(len(listed) // _SHAPE_SAMPLES, 1)]
    images = [
        image for image in read_ahead(paths, model.spec.net.shape.channels) if image is not None
    ]
    if not images:
        raise data.error("valid", "none of the sampled images can be read. Check their paths.")
    return images


def _candidates(
    model: Model, images: list[Pixels], is_fast_enough: Callable[[Model], bool]
) -> list[Model]:
    """Return the largest input that is fast enough in the cfg's shape, and in the images' own."""
    width, height = _size(model)
    found = {}
    for aspect in (
        width / height,
        statistics.median(image.shape[1] / image.shape[0] for image in images),
    ):
        smaller = (replace(model, spec=spec) for spec in smaller_inputs(model.spec, aspect))
        if fitting := next(filter(is_fast_enough, smaller), None):
            found[_size(fitting)] = fitting
    if not found:
        raise DarknetError("no input size makes this model so fast here: ask for less")
    return list(found.values())


def _retrain(
    model: Model,
    data: DataFile,
    stem: Path,
    seconds: float,
    devices: list[str],
    seed: int | None,
    quiet: bool,
) -> Model:
    """The run's files go to `backup` under a name that no run has, so that none is moved."""
    backup = data.folder("backup", "backup")
    names = (f"{stem.name}_shrunk{number}" for number in numbering())
    name = next(name for name in names if not (backup / f"{name}_log.jsonl").exists())
    with tempfile.TemporaryDirectory(prefix="darknetpy-") as folder:
        cfg, weights = _write_files(model, Path(folder, name), None)
        try:
            result = train(
                data.path,
                cfg,
                weights,
                gpus=devices,
                recipe="fast",
                clear=True,
                seed=seed,
                overrides=_RETRAINING,
                quiet=quiet,
                time=seconds,
                auto_subdivisions=True,
            )
        except Interrupted as stop:  # whose advice is -resume, which `shrink` lacks
            stop.args = (f"Stopped. What was trained so far is in {backup / name}_*.weights.",)
            raise
    trained = load_model(result.best_weights or result.weights, device=str(model.device))
    # Without the keys of the retraining, unless it took on the data set's classes.
    return (
        replace(trained, spec=model.spec) if trained.spec.classes == model.spec.classes else trained
    )


def _write(scored: _Scored, stem: Path) -> tuple[Path, Path]:
    model, evaluation = scored
    if model.names:
        with atomic_write(f"{stem}.names") as file:
            file.write("".join(f"{name}\n" for name in model.names).encode())
    return _write_files(model, stem, evaluation.best_thresh if evaluation.best_f1 else None)


def _write_files(model: Model, stem: Path, best_thresh: float | None) -> tuple[Path, Path]:
    cfg, weights = Path(f"{stem}.cfg"), Path(f"{stem}.weights")
    with without_warnings():  # read again, so that the file holds the settings and no overrides
        spec = parse_spec(cfg_text(model.spec).splitlines(), cfg)
    record = make_record(spec, model.names, best_thresh)
    with atomic_write(cfg) as file:
        file.write(record.cfg.encode())
    write_weights(weights, model.seen, model.stored_arrays())
    write_record(weights, record)
    return cfg, weights


def _seconds(models: list[Model], image: Pixels) -> list[float]:
    return least_seconds([partial(Predictor(model), [image], _THRESHOLD) for model in models])


def _size(model: Model) -> tuple[int, int]:
    return model.spec.net.shape.width, model.spec.net.shape.height


def _map(scored: _Scored) -> float:
    return scored.evaluation.map
