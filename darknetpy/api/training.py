"""`darknetpy.train`. It goes through the command line's parser, so the two cannot differ."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darknetpy.cli.commands.train import train_options
from darknetpy.cli.parsing.arguments import parse
from darknetpy.formats.files import StrPath
from darknetpy.model.spec import read_spec
from darknetpy.training.events import Event, Planned, Scored
from darknetpy.training.launcher.launch import launch, warnings_left_to_ranks
from darknetpy.training.sinks.opening import open_sinks
from darknetpy.training.sinks.records import RecordSink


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
    overrides: Mapping[str, object] | None = None,
    quiet: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
    **flags: StrPath | float | bool | None,
) -> TrainingResult:
    """Run `detector train`, or `classifier train` if the cfg has no detection head.

    `overrides` replaces keys of the cfg's [net], as `-set` does. Any other flag is a keyword:
    `rotate=10`, `sync="exact"`, `auto_subdivisions=True`. `callback` gets each record of the log
    as it is written. Ctrl-C saves `_last.weights` and then raises KeyboardInterrupt.
    """
    changes = {key: _listed(value) for key, value in (overrides or {}).items()}
    with warnings_left_to_ranks():
        task = "detector" if read_spec(cfg, changes).heads else "classifier"
    flags |= {"gpus": None if gpus is None else _listed(gpus), "clear": clear, "seed": seed}
    flags.setdefault("map" if task == "detector" else "topk", map)
    words = [*_flag_words(flags), *(f"-set={key}={value}" for key, value in changes.items())]
    files = [os.fspath(path) for path in (data, cfg, weights) if path is not None]
    options = train_options(parse([task, "train", *words, "--", *files]))

    scores: list[float] = []

    def note_scores(event: Event) -> None:
        if isinstance(event, Planned):
            scores.extend(row[1] for row in event.scores)
        elif isinstance(event, Scored):
            scores.append(event.best)

    with open_sinks(options, console=not quiet) as sinks:
        listeners = [RecordSink(callback)] if callback else []
        ended = launch(options, [*sinks, note_scores, *listeners])
    final = Path(ended.weights).absolute()
    best = final.with_name(f"{final.name.removesuffix('final.weights')}best.weights")
    return TrainingResult(
        final, ended.iteration, best if scores else None, max(scores, default=None)
    )


def _listed(value: object) -> str:
    return (
        ",".join(str(one) for one in value)
        if isinstance(value, list | tuple | range)
        else str(value)
    )


def _flag_words(flags: Mapping[str, object]) -> Iterator[str]:
    for name, value in flags.items():
        if value is not None and value is not False:
            yield f"-{name}" if value is True else f"-{name}={value}"
