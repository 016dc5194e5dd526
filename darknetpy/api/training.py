"""`darknetpy.train`"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.printable import mistyped
from darknetpy.model.spec import read_spec
from darknetpy.serving.chart import chart_stream
from darknetpy.training.events import Event, Planned, Scored
from darknetpy.training.launcher.launch import launch, warnings_left_to_ranks
from darknetpy.training.options import CHECKS, TrainOptions
from darknetpy.training.sinks.opening import open_sinks
from darknetpy.training.sinks.records import RecordSink

logger = logging.getLogger(__name__)

# Keywords are matched like flags, whatever their case and underscores.
_OPTIONS = {name.replace("_", ""): name for name in CHECKS if name != "task"}
_OPTIONS |= {"threshold": "thresh"}
# Darknet's flags that do nothing in training. Scripts may still pass them.
_QUIETLY_IDLE = "chart color colour dontshow nocolor nocolour noshow showdetails trace verbose"
_IDLE = (
    "avg avgframes benchmark benchmarklayers c camera checkmistakes coco cudadebugsync "
    "dontdrawbbox dontuseopencv extoutput fp16 fps fullscreen half heatmap heatmaps height hier "
    "httpposthost jsonfileoutput jsonport letterbox log model names nms nmsthresh "
    "numofclusters out outfilename outfolder plots points prefix random s savelabels show "
    "skipclasses t timelimitsec validshare width"
)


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
    with warnings_left_to_ranks():
        if not read_spec(options.cfg, options.overrides).heads:
            options = replace(options, task="classifier")

    scores: list[float] = []

    def note_scores(event: Event) -> None:
        if isinstance(event, Planned):
            scores.extend(row[1] for row in event.scores)
        elif isinstance(event, Scored):
            scores[:] = [event.best]

    with chart_stream(options) as show, open_sinks(options, not quiet, show) as sinks:
        ended = launch(options, [*sinks, note_scores], RecordSink(callback) if callback else None)
    final = Path(ended.weights).absolute()
    best = final.with_name(f"{final.name.removesuffix('final.weights')}best.weights")
    if not scores or not best.is_file():
        return TrainingResult(final, ended.iteration, None, None)
    return TrainingResult(final, ended.iteration, best, max(scores))


def _as_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that were given, under the names of TrainOptions' fields."""
    options: dict[str, Any] = {}
    others = {}
    for keyword, value in keywords.items():
        plain = keyword.replace("_", "").replace("-", "").lower()
        value = "off" if plain == "cache" and value is False else value
        if value is None or value is False or plain in _QUIETLY_IDLE.split():
            continue
        if plain in _OPTIONS:
            options[_OPTIONS[plain]] = value
        elif plain in ("i", "nogpu", "set"):
            others[plain] = value
        elif plain in _IDLE.split():
            logger.warning("%s has no effect on `train`.", keyword)
        else:
            nearest = mistyped(plain, _OPTIONS)
            hint = f" Did you mean {_OPTIONS[nearest]}?" if nearest else ""
            raise DarknetError(f"{keyword} is no keyword of `train`.{hint}")
    if "i" in others:
        options.setdefault("gpus", others["i"])
    if others.get("nogpu"):
        options["gpus"] = "cpu"
    if "set" in others:
        key, text = values.checked("set", others["set"], values.assignment)
        options["overrides"] = {key: text, **options.get("overrides", {})}
    return options
