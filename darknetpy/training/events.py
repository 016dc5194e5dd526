"""What a run tells the outside. Ranks send events as JSON; the launcher hands them to sinks."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    def to_json(self) -> str:
        return json.dumps({"event": type(self).__name__, **vars(self)})

    @staticmethod
    def from_json(line: str | bytes) -> Event:
        fields = json.loads(line)
        kinds: dict[str, Any] = {kind.__name__: kind for kind in Event.__subclasses__()}
        return kinds[fields.pop("event")](**fields)


Emit = Callable[[Event], None]


@dataclass(frozen=True)
class DevicesChosen(Event):
    devices: list[str]  # for each replica, which device it has and why


@dataclass(frozen=True)
class Planned(Event):
    name: str  # the cfg's stem, which the files take
    task: str
    backup: str
    layer_table: list[str]
    plan: list[str]
    iteration: int
    max_batches: int
    max_chart_loss: float | None  # if the cfg sets it
    training_images: int
    score_name: str
    # From before a resume:
    losses: list[list[float]]  # iteration, average loss, rate
    scores: list[list[Any]]  # iteration, score, validation loss or None
    best: float | None


@dataclass(frozen=True)
class Stepped(Event):
    iteration: int
    max_batches: int  # which -time revises
    images: int
    loss: float
    average_loss: float
    rate: float
    size: list[int]  # width, height
    seconds: float
    waited_seconds: float  # for data, on the slowest replica
    images_per_second: float  # this and the next two are over recent steps
    waiting_share: float
    hours_left: float
    next_score: int | None  # the iteration
    reports: list[str]  # Darknet's lines on each head and mini-batch


@dataclass(frozen=True)
class Scored(Event):
    iteration: int
    score: float  # mAP, or a classifier's accuracy
    loss: float | None
    best: float
    is_best: bool
    lines: list[str]  # Darknet's report
    details: dict[str, Any]


@dataclass(frozen=True)
class Saved(Event):
    kind: str  # last, best, final, ema, or a milestone's iteration
    path: str
    iteration: int


@dataclass(frozen=True)
class Ended(Event):
    iteration: int
    finished: bool  # else it was stopped
    weights: str  # `_final` or `_last`


# The rest is for the launcher alone.


@dataclass(frozen=True)
class Logged(Event):
    level: int
    text: str


@dataclass(frozen=True)
class Beat(Event):
    """A heartbeat: the rank is making progress. The stall watchdog starts with the first."""


@dataclass(frozen=True)
class Reading(Event):
    files: list[str]


@dataclass(frozen=True)
class Failed(Event):
    cause: Literal["user", "bug", "peer"]  # in the order in which they explain a run's end
    message: str
