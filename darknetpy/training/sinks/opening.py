"""Opens and closes the sinks that receive a run's events."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from darknetpy.errors import DarknetError
from darknetpy.training.events import Event
from darknetpy.training.options import TrainOptions
from darknetpy.training.sinks.board import TensorBoardSink
from darknetpy.training.sinks.chart import ChartSink, ShowChart
from darknetpy.training.sinks.console import ConsoleSink
from darknetpy.training.sinks.records import LogSink

logger = logging.getLogger(__name__)


class Sink(Protocol):
    def __call__(self, event: Event) -> None: ...

    def close(self) -> None: ...


@contextmanager
def open_sinks(
    options: TrainOptions, console: bool = True, show_chart: ShowChart | None = None
) -> Iterator[list[Sink]]:
    """Give the sinks, and close them however the run ends, so a chart shows a divergence too."""
    sinks: list[Sink] = [ConsoleSink()] if console else []
    sinks.append(LogSink())
    if options.tensorboard:
        sinks.append(TensorBoardSink(options.tensorboard))
    sinks.append(ChartSink(show_chart))
    try:
        yield sinks
    finally:
        for sink in sinks:
            try:
                sink.close()
            except (OSError, DarknetError) as error:
                logger.warning("A log or chart cannot be written (%s).", error)
