"""The sink that prints a run: a progress bar on a terminal, and else Darknet's lines."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from darknetpy.formats.printable import printable
from darknetpy.training.events import DevicesChosen, Event, Planned, Saved, Scored, Stepped

_SPEED_EVERY = 10  # steps
_NOTABLE_WAIT = 0.1  # as a share of the time; less is not worth the bar's room
_BAR = "{percentage:3.0f}%|{bar}| {n}/{total} {desc}"


def describe_devices(devices: list[str]) -> str:
    if len(devices) == 1:
        return f"Training on {devices[0]}."
    distinct = "; ".join(dict.fromkeys(devices))
    return f"Training {len(devices)} replicas on {distinct}."


class ConsoleSink:
    _plan: Planned

    def __init__(self) -> None:
        self._bar: Any = None
        self._steps = 0
        self._latest: Stepped | None = None
        self._score: float | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, DevicesChosen):
            self._print(sys.stdout, describe_devices(event.devices))
        elif isinstance(event, Planned):
            self._begin(event)
        elif isinstance(event, Stepped):
            if self._bar is None:
                self._print(sys.stderr, *event.reports)
                self._print(sys.stdout, *self._step_lines(event))
            self._latest = event
            self._update_bar()
        elif isinstance(event, Scored):
            self._print(sys.stdout, "", *event.lines, *self._score_lines(event))
            self._score = event.score
            self._update_bar()
        elif isinstance(event, Saved):
            self._print(sys.stderr, f"Saving weights to {printable(event.path)}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _begin(self, plan: Planned) -> None:
        self._plan, self._score = plan, plan.scores[-1][1] if plan.scores else None
        self._print(sys.stderr, *plan.layer_table)
        self._print(sys.stdout, *map(printable, plan.plan))
        if sys.stdout.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                initial=plan.iteration,
                total=plan.max_batches,
                file=sys.stdout,
                bar_format=_BAR,
                dynamic_ncols=True,
                miniters=0,
            )

    def _update_bar(self) -> None:
        if self._bar is None or not (step := self._latest):
            return
        figures = [
            f"{self._bar.format_interval(3600 * step.hours_left)} left",
            f"{step.images_per_second:.1f} images/s",
            f"loss {step.average_loss:.4g}",
        ]
        if self._score is not None:
            figures.append(f"{self._plan.score_name} {self._score:.1%}")
        if step.waiting_share >= _NOTABLE_WAIT:
            figures.append(f"data wait {step.waiting_share:.0%}")
        self._bar.set_description_str(", ".join(figures), refresh=False)
        self._bar.total = step.max_batches
        self._bar.update(min(step.iteration, self._bar.total) - self._bar.n)

    def _step_lines(self, step: Stepped) -> list[str]:
        lines, before = [], self._latest
        if before and before.size != step.size:
            lines.append(f"Resizing to {step.size[0]} x {step.size[1]}")
        if self._plan.task == "classifier":
            epochs = step.images / self._plan.training_images
            start = f"{step.iteration}, {epochs:.3f}: {step.loss:f}, {step.average_loss:f} avg"
        else:
            start = f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss"
            if step.next_score != (before and before.next_score):
                lines.append(f" (next mAP calculation at {step.next_score} iterations) ")
        lines += [
            f"Loaded: {step.waited_seconds:f} seconds",
            f"{start}, {step.rate:f} rate, {step.seconds:f} seconds, {step.images} images, "
            f"{step.hours_left:f} hours left",
        ]
        if self._steps % _SPEED_EVERY == 0:
            lines.append(
                f" Speed: {step.images_per_second:.1f} images/s, "
                f"{step.waiting_share:.0%} of the time waiting for data"
            )
        self._steps += 1
        return lines

    def _score_lines(self, scored: Scored) -> list[str]:
        lines = [] if scored.loss is None else [f" Validation loss {scored.loss:f}"]
        return [*lines, f"New best {self._plan.score_name}!"] if scored.is_best else lines

    def _print(self, stream: TextIO, *lines: str) -> None:
        if lines and self._bar is not None:
            self._bar.write("\n".join(lines), stream)
        elif lines:
            print(*lines, sep="\n", file=stream, flush=True)
