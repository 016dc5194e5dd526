"""`darknetpy.train`"""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.section import without_warnings
from darknetpy.model.spec import read_spec
from darknetpy.serving.chart import chart_stream
from darknetpy.training.events import Event, Planned, Saved, Scored
from darknetpy.training.launcher.launch import launch
from darknetpy.training.options import CHECKS, TrainOptions
from darknetpy.training.sinks.opening import open_sinks
from darknetpy.training.sinks.records import RecordSink

_KEYWORDS = [name for name in CHECKS if name not in ("data", "cfg", "task")]


@dataclass(frozen=True)
class TrainingResult:
    weights: Path  # the final ones
    iteration: int
    best_weights: Path | None  # this and the next are None for a run that was never scored
    best_score: float | None


def train(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    gpus: str | int | Sequence[str | int] | None = None,
    map: bool = False,
    clear: bool = False,
    seed: int | None = None,
    recipe: str | None = None,
    resume: bool = False,
    overrides: Mapping[str, object] | None = None,
    quiet: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
    **flags: StrPath | float | bool | None,
) -> TrainingResult:
    """Run `detector train`, or `classifier train` if the cfg has no detection head.

    `overrides` replaces keys of the cfg's [net], as `-set` does. Any other flag is a keyword:
    `rotate=10`, `sync="exact"`, `memory_budget=8 * 2**30`. `callback` gets each record of the log
    as it is written. Ctrl-C, or an exception from `callback`, saves `_last.weights` and is then
    raised here.
    """
    if callback is not None and not callable(callback):
        raise DarknetError(f"callback takes a function, not {callback!r}")
    named = {"gpus": gpus, "map": map, "clear": clear, "seed": seed, "recipe": recipe}
    given = {**flags, **named, "resume": resume, "weights": weights, "overrides": overrides}
    options = TrainOptions(data, cfg, **_as_options(given))  # type: ignore[arg-type]
    with without_warnings():  # the launcher gives them
        if not read_spec(options.cfg, options.overrides).heads:
            options = replace(options, task="classifier")

    scores: list[float] = []
    best_paths: list[Path] = []

    def note_scores(event: Event) -> None:
        if isinstance(event, Planned):
            scores[:] = [] if event.best is None else [event.best]
            best_paths.append(Path(event.backup, f"{event.name}_best.weights"))
        elif isinstance(event, Saved) and event.kind == "best":
            best_paths.append(Path(event.path))
        elif isinstance(event, Scored):
            scores[:] = [event.best]

    with chart_stream(options) as show, open_sinks(options, not quiet, show) as sinks:
        ended = launch(options, [*sinks, note_scores], RecordSink(callback) if callback else None)
    final = Path(ended.weights).absolute()
    if not scores or not (best := best_paths[-1].absolute()).is_file():
        return TrainingResult(final, ended.iteration, None, None)
    return TrainingResult(final, ended.iteration, best, scores[0])


def _as_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that were given, under the names of TrainOptions' fields."""
    options = {}
    for keyword, value in keywords.items():
        if (name := keyword.lower()) not in _KEYWORDS:  # Darknet spells one flag -mAP_epochs
            raise DarknetError(f"{keyword} is no keyword of `train`. {_remedy(name, value)}")
        if value is not None and value is not False:
            options[name] = value
        elif name == "cache" and value is False:
            options[name] = "off"
    return options


def _remedy(keyword: str, value: object) -> str:
    if keyword in ("i", "nogpu", "gpu", "device"):
        return 'Name the devices with gpus=, such as gpus=0 or gpus="cpu".'
    if nearest := difflib.get_close_matches(keyword, _KEYWORDS, 1, 0.8):
        return f"Did you mean {nearest[0]}?"
    return f"If it is a key of the cfg, pass overrides={{{keyword!r}: {reprlib.repr(value)}}}."
