"""What a user may ask of a training run. It travels to each rank as JSON."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.ops.runtime.precision import PRECISIONS

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(
    r"([0-9]{0,9}\.?[0-9]{1,9})(seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d)"
)


def _cache_size(value: Any) -> str | int:
    if str(value).lower() in ("auto", "off"):
        return str(value).lower()
    try:
        return values.byte_size(value)
    except ValueError as error:
        raise ValueError(f"auto, off or {error}") from None


def _duration(value: Any) -> float:
    """Return seconds. Text needs a unit, since other trainers read a bare number as hours."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        text = "".join(value.lower().replace(",", ".").split())
        parts = _DURATION_PART.findall(text) if not _DURATION_PART.sub("", text) else []
        value = sum(float(amount) * _SECONDS[unit[0]] for amount, unit in parts)
    try:
        return values.number(1)(value)
    except ValueError:
        raise ValueError("a time with its unit, such as 90s, 10m or 1h30m") from None


def _option(check: Callable[[Any], Any], default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True)
class TrainOptions:
    """The fields are named after the flags of `detector train`, and are checked here."""

    data: str = field(metadata={"check": values.path})
    cfg: str = field(metadata={"check": values.path})
    weights: str | None = _option(values.path)
    task: str = _option(values.choice("detector", "classifier"), "detector")
    overrides: dict[str, str] = field(default_factory=dict, metadata={"check": values.cfg_keys})

    clear: bool = _option(values.switch, False)
    resume: bool = _option(values.switch, False)
    # By default that of the run being resumed, else darknet.
    recipe: str | None = _option(values.choice("darknet", "fast"))
    objectness_bias: float | None = _option(values.number(-20, 20))
    source_names: str | None = _option(values.path)
    seed: int | None = _option(values.integer(0))
    save_weights: int | None = _option(values.integer(1))
    time: float | None = _option(_duration)  # in seconds
    epochs: float | None = _option(values.number(0.001, 1e6))
    patience: int | None = _option(values.integer(1))  # in scores
    tile: bool = _option(values.switch, False)
    rotate: float = _option(values.number(0, 180), 0.0)  # degrees
    show_imgs: bool = _option(values.switch, False)
    tensorboard: str | None = _option(values.path)
    mjpeg_port: int | None = _option(values.integer(-1, 65535))  # to Darknet, -1 and 0 mean none
    listen: str | None = _option(str)

    gpus: list[str] = field(default_factory=list, metadata={"check": values.devices})
    sync: str = _option(values.choice("weights", "exact"), "weights")
    sync_every: int | None = _option(values.integer(1))
    lr_scale: float | None = _option(values.number(0))
    stall_timeout: float = _option(values.number(0), 300.0)
    memory_budget: int | None = _option(values.byte_size)
    cache: str | int = _option(_cache_size, "auto")  # auto, off or bytes
    auto_subdivisions: bool = _option(values.switch, False)
    # By default tf32 on a GPU that has it, else fp32.
    precision: str | None = _option(values.choice(*PRECISIONS))

    map: bool = _option(values.switch, False)
    topk: bool = _option(values.switch, False)  # the classifier's -map
    map_epochs: int = _option(values.integer(1), 4)
    map_every: int | None = _option(values.integer(1))
    map_device: str | None = _option(values.device)
    thresh: float = _option(values.fraction, 0.25)
    iou_thresh: float = _option(values.fraction, 0.5)

    def __post_init__(self) -> None:
        for one in fields(self):
            if (value := getattr(self, one.name)) is not None or one.default is not None:
                vars(self)[one.name] = values.checked(one.name, value, CHECKS[one.name])
        if self.sync == "exact" and self.sync_every:
            raise DarknetError("sync exact exchanges gradients at every step: leave out sync_every")
        if self.time and self.epochs:
            raise DarknetError("time and epochs each set the run's length: give one of them")

    @property
    def scores(self) -> bool:
        return bool(self.map or self.topk or self.map_every or self.map_device or self.patience)


CHECKS: dict[str, Callable[[Any], Any]] = {
    one.name: one.metadata["check"] for one in fields(TrainOptions)
}
