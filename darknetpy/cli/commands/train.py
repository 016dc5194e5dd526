"""`detector train` and `classifier train`"""

from __future__ import annotations

import logging
import re

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import DarknetError, UsageError
from darknetpy.serving.chart import chart_stream
from darknetpy.signals import STOP_SIGNALS
from darknetpy.training.launcher.launch import launch
from darknetpy.training.options import CHECKS, TrainOptions
from darknetpy.training.sinks.opening import open_sinks

logger = logging.getLogger(__name__)


def train(arguments: Arguments) -> None:
    options = train_options(arguments)
    if arguments.get("benchmark_layers"):
        logger.warning(
            "Training is not timed by layer; `speed` with -benchmark_layers times a cfg."
        )
    with chart_stream(options) as show, open_sinks(options, show_chart=show) as sinks:
        launch(options, sinks, signals=STOP_SIGNALS)


def train_options(arguments: Arguments) -> TrainOptions:
    given = {name.lower(): value for name, value in arguments.values.items()}
    given.update(
        task=arguments.command.name.split()[0],
        gpus=arguments.devices,
        overrides=arguments.overrides,
    )
    try:
        return TrainOptions(**{name: given[name] for name in CHECKS if name in given})
    except DarknetError as error:  # options that exclude each other, named here as flags
        raise UsageError(re.sub(rf"\b({'|'.join(CHECKS)})\b", r"-\1", error.message)) from None
