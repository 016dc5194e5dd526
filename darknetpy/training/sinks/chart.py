"""The sink that draws chart.png: loss, score and rate over the whole run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from darknetpy.evaluation.plots import caption, new_figure, save_figure
from darknetpy.training.events import DevicesChosen, Event, Planned, Scored, Stepped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ShowChart = Callable[[bytes], None]  # takes each chart as a PNG

_SECONDS_BETWEEN = 30.0  # so that drawing takes about a hundredth of one core
_POINTS = 2000
_BLUE, _ORANGE, _RED, _GREY = "#1f6fb4", "#e08a00", "#c62828", "#555555"


class ChartSink:
    def __init__(self, show: ShowChart | None = None) -> None:
        self._show = show
        self._plan: Planned | None = None
        self._losses: list[list[float]] = []  # iteration, average loss, rate
        self._scores: list[list[Any]] = []  # iteration, score, validation loss or None
        self._latest: Stepped | None = None
        self._drawn_at = 0.0
        self._stale = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, DevicesChosen):
            new_figure(1, 1)  # imports matplotlib while the replicas read their lists
        elif isinstance(event, Planned):
            # Someone who watches should not wait for the first chart.
            self._plan, self._drawn_at = event, -math.inf if self._show else time.monotonic()
            self._losses, self._scores = list(event.losses), list(event.scores)
        elif isinstance(event, Stepped) and self._plan:
            self._latest, self._stale = event, True
            self._plan = replace(self._plan, max_batches=event.max_batches)
            spacing = event.max_batches / _POINTS
            if len(self._losses) > 1 and self._losses[-1][0] < self._losses[-2][0] + spacing:
                self._losses.pop()  # it was only there as the newest
            self._losses.append([event.iteration, event.average_loss, event.rate])
        elif isinstance(event, Scored):
            self._scores.append([event.iteration, event.score, event.loss])
            self._stale = True
        if time.monotonic() > self._drawn_at + _SECONDS_BETWEEN:
            self._draw()

    def close(self) -> None:
        self._draw()

    def _draw(self) -> None:
        if self._plan and self._stale and self._losses:
            self._drawn_at, self._stale = time.monotonic(), False
            png = save_figure(self.figure(self._plan), "chart.png", f"chart_{self._plan.name}.png")
            if self._show:
                self._show(png)

    def figure(self, plan: Planned) -> Figure:
        figure = new_figure(1000, 1000)
        heights = [5, 3, 1.5] if self._scores else [8, 1.5]
        margins = {"left": 0.09, "right": 0.97, "top": 0.92, "bottom": 0.06, "hspace": 0.08}
        panels = figure.subplots(
            len(heights), sharex=True, gridspec_kw={"height_ratios": heights, **margins}
        )
        iterations, losses, rates = zip(*self._losses, strict=True)
        panels[0].plot(iterations, losses, color=_BLUE, label=f"training: {losses[-1]:.4g}")
        self._finish_losses(panels[0], plan.max_chart_loss)
        if self._scores:
            self._plot_scores(panels[1], plan.score_name)
        panels[-1].plot(iterations, rates, color=_GREY)
        panels[-1].set(ylabel="learning rate", xlabel="iteration", xlim=(0, plan.max_batches))
        panels[-1].set_ylim(bottom=0)
        for panel in panels:
            panel.grid(color="#e6e6e6")
        title = f"{caption(plan.name, 40)}: iteration {iterations[-1]:.0f} of {plan.max_batches}"
        if self._latest and self._latest.hours_left > 0:
            title += f", {self._latest.hours_left:.2f} hours left"
        figure.suptitle(title, y=0.965, fontsize=15)
        return figure

    def _finish_losses(self, panel: Axes, top: float | None) -> None:
        from matplotlib.ticker import LogFormatter

        highest = panel.dataLim.ymax
        if known := [(at, loss) for at, _, loss in self._scores if loss is not None]:
            label = f"validation: {known[-1][1]:.4g}"
            panel.plot(*zip(*known, strict=True), ".-", color=_ORANGE, label=label)
        if top:
            panel.set_ylim(0, top)
        elif highest > 0:
            # Losses fall a hundredfold. Plain numbers spare the slow typesetting of powers.
            panel.set_yscale("log")
            # Until the rolling statistics settle, a validation loss may be astronomic.
            bottom = max(panel.dataLim.minposy, highest / 1e6)
            panel.set_ylim(bottom / 1.2, 1.2 * min(panel.dataLim.ymax, 10 * highest))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        panel.set_ylabel("average loss")
        panel.legend(loc="upper right")

    def _plot_scores(self, panel: Axes, name: str) -> None:
        iterations = [row[0] for row in self._scores]
        scores = [100 * row[1] for row in self._scores]
        best, at = max(zip(scores, iterations, strict=True))
        panel.plot(iterations, scores, ".-", color=_RED, label=f"last: {scores[-1]:.2f}%")
        label = f"best: {best:.2f}% at {at}"
        panel.plot(at, best, "*", color=_RED, markersize=14, clip_on=False, label=label)
        panel.set(ylabel=f"{name} (%)", ylim=(0, 100))
        panel.legend(loc="lower right" if scores[-1] > 40 else "upper right")
