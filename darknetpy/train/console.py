"""The sink that prints a run as Darknet's lines, without its clear-screen and bell codes."""

from __future__ import annotations

import sys

from darknetpy.formats.printable import printable
from darknetpy.train.events import DevicesChosen, Event, Planned, Saved, Scored, Stepped

_SPEED_EVERY = 10  # steps


def describe_devices(devices: list[str]) -> str:
    if len(devices) == 1:
        return f"Training on {devices[0]}."
    distinct = "; ".join(dict.fromkeys(devices))
    return f"Training {len(devices)} replicas on {distinct}."


class ConsoleSink:
    def __init__(self) -> None:
        self._steps = 0
        self._size: list[int] | None = None
        self._next_score: int | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, DevicesChosen):
            _out(describe_devices(event.devices))
        elif isinstance(event, Planned):
            _err(*event.layer_table)
            _out(*map(printable, event.plan))
        elif isinstance(event, Stepped):
            _err(*event.reports)
            _out(*self._step_lines(event))
        elif isinstance(event, Scored):
            _out("", *event.lines, *(["New best mAP!"] if event.is_best else []))
        elif isinstance(event, Saved):
            _err(f"Saving weights to {printable(event.path)}")

    def _step_lines(self, step: Stepped) -> list[str]:
        lines = []
        if self._size not in (None, step.size):
            lines.append(f"Resizing to {step.size[0]} x {step.size[1]}")
        if step.next_score != self._next_score:
            lines.append(f" (next mAP calculation at {step.next_score} iterations) ")
        self._size, self._next_score = step.size, step.next_score
        lines += [
            f"Loaded: {step.waited_seconds:f} seconds",
            f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss, "
            f"{step.rate:f} rate, {step.seconds:f} seconds, {step.images} images, "
            f"{step.hours_left:f} hours left",
        ]
        if self._steps % _SPEED_EVERY == 0:
            lines.append(
                f" Speed: {step.images_per_second:.1f} images/s, "
                f"{step.waiting_share:.0%} of the time waiting for data"
            )
        self._steps += 1
        return lines


def _out(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def _err(*lines: str) -> None:
    if lines:
        print(*lines, sep="\n", file=sys.stderr, flush=True)
