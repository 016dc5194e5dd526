"""One replica's run in the test's own process, which costs a tenth of a real one."""

import json
from contextlib import contextmanager

from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.run import Run


@contextmanager
def prepared(weights=None, cfg="net.cfg", **options):
    """A run in the working directory, up to its first step. Its `events()` are those so far."""
    sent = []
    options = TrainOptions("obj.data", cfg, weights, **{"seed": 1, **options})
    run = Run(options, RankInfo(device="cpu"), LauncherLink(sent.append))
    run.events = lambda kind: [event for event in map(json.loads, sent) if event["event"] == kind]
    try:
        yield run
    finally:
        run.backup.release()


def train(*arguments, **options):
    with prepared(*arguments, **options) as run:
        run.train()
    return run
