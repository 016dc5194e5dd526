"""`detector train`"""

from __future__ import annotations

import logging
from dataclasses import fields

from darknetpy.cli.parsing.arguments import Arguments, UsageError
from darknetpy.training.launcher.launch import launch
from darknetpy.training.options import TrainOptions
from darknetpy.training.sinks.opening import open_sinks

logger = logging.getLogger(__name__)


def train(arguments: Arguments) -> None:
    options = train_options(arguments)
    if arguments.get("benchmark_layers"):
        logger.warning(
            "Training is not timed by layer; `speed` with -benchmark_layers times a cfg."
        )
    with open_sinks(options) as sinks:
        launch(options, sinks)


def train_options(arguments: Arguments) -> TrainOptions:
    given = {name.lower(): value for name, value in arguments.values.items()}
    given.update(
        task=arguments.command.name.split()[0],
        gpus=arguments.devices,
        overrides=arguments.overrides,
    )
    if given.get("sync") == "exact" and "sync_every" in given:
        raise UsageError("-sync exact exchanges gradients at every step: leave out -sync_every")
    return TrainOptions(**{f.name: given[f.name] for f in fields(TrainOptions) if f.name in given})
