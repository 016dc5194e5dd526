"""Starts a process per device and watches over them. It imports no torch and holds no GPU.

Whatever ends a run, this reports it once, and no process of the run is left.
"""

from __future__ import annotations

import logging
import os
import selectors
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from darknetpy.errors import DarknetError
from darknetpy.training.events import (
    Beat,
    DevicesChosen,
    Emit,
    Ended,
    Event,
    Failed,
    Logged,
    Reading,
)
from darknetpy.training.inputs import read_inputs
from darknetpy.training.launcher import postmortem
from darknetpy.training.launcher.child import STOP_SIGNALS, Child
from darknetpy.training.launcher.link import REPORT, STOP, die_with_parent
from darknetpy.training.options import TrainOptions

logger = logging.getLogger(__name__)

_TICK = 0.1  # seconds
_GRACE = 2.0  # seconds for the ranks to say their last words
_SAME_SIGNAL = 0.05  # seconds within which a signal is an echo, as `timeout` sends one


class Interrupted(KeyboardInterrupt):
    """A signal ended the run."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + number


def launch(options: TrainOptions, sinks: Sequence[Emit], callback: Emit | None = None) -> Ended:
    """Train to the end, passing each event to the sinks. Any other outcome raises."""
    with ExitStack() as stack:
        if "TORCHELASTIC_RUN_ID" in os.environ or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(
            os.environ
        ):
            die_with_parent()
            rank_infos = [_torchrun_rank(options.gpus)]
        else:
            with warnings_left_to_ranks():
                read_inputs(options)
            rank_infos = _local_ranks(options.gpus, stack)
        supervisor = _Supervisor(
            [*sinks, *filter(None, [callback])], options.stall_timeout, rank_infos[0]["rank"] == 0
        )
        stack.enter_context(_handling_signals(supervisor.on_signal))
        for rank_info in rank_infos:
            supervisor.children.append(child := Child(options, rank_info))
            stack.callback(child.end)
        stack.callback(supervisor.kill_all)
        return supervisor.watch()


@contextmanager
def warnings_left_to_ranks() -> Iterator[None]:
    """The ranks repeat the warnings, after the line that names the devices."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _local_ranks(gpus: list[str], stack: ExitStack) -> list[dict[str, Any]]:
    devices: Sequence[str | None] = gpus or (None,)
    store = None
    if (count := len(devices)) > 1:  # they meet in a private folder, so that no port is opened
        folder = tempfile.TemporaryDirectory(prefix="darknetpy-", ignore_cleanup_errors=True)
        store = os.path.join(stack.enter_context(folder), "store")
    return [
        {"rank": rank, "count": count, "local_count": count, "device": device, "store": store}
        for rank, device in enumerate(devices)
    ]


def _torchrun_rank(gpus: list[str]) -> dict[str, Any]:
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus = gpus * local_count if gpus == ["cpu"] else gpus
    if gpus and len(gpus) != local_count:
        raise DarknetError(
            f"-gpus names {len(gpus)} devices, but torchrun starts {local_count} processes on "
            f"this machine: pass --nproc-per-node {len(gpus)} to torchrun"
        )
    device = gpus[int(os.environ.get("LOCAL_RANK", 0))] if gpus else None
    return {"rank": rank, "count": count, "local_count": local_count, "device": device}


@contextmanager
def _handling_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {
        number: signal.signal(number, handler)
        for number in numbers
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # nohup
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class _Supervisor:
    def __init__(self, sinks: Sequence[Emit], stall_timeout: float, leads: bool) -> None:
        self.children: list[Child] = []
        self.sinks, self.stall_timeout, self.leads = list(sinks), stall_timeout, leads
        self._selector = selectors.DefaultSelector()
        self._idle: float | None = None  # seconds without progress; None until training starts
        self._signal: tuple[int, float] | None = None  # its number and time
        self._ended: Ended | None = None
        self._said: set[str] = set()
        self._held: list[Logged] | None = []  # until the devices have been named

    def watch(self) -> Ended:
        with self._selector:
            for child in self.children:
                self._selector.register(child, selectors.EVENT_READ, child)
            while self._selector.get_map():
                self._listen()
                if any(child.failure or child.process.poll() for child in self.children):
                    self._listen_until(lambda: postmortem.is_explained(self.children))
                    self._release_held()
                    raise postmortem.of_failure(self.children)
                if self.stall_timeout and (self._idle or 0) > self.stall_timeout:
                    raise self._stalled()
        if self._ended is None:
            for child in self.children:
                child.process.wait()
            raise postmortem.of_failure(self.children)
        if not self._ended.finished:
            raise Interrupted(
                f"Stopped at iteration {self._ended.iteration}. To resume, run the same command "
                f"with {self._ended.weights} as its weights, and without -clear.",
                self._signal[0] if self._signal else signal.SIGTERM,
            )
        return self._ended

    def on_signal(self, number: int, _frame: object = None) -> None:
        if self._idle is None:
            raise Interrupted("Stopped before training began.", number)
        if self._signal is None:
            self._signal = number, time.monotonic()
            for child in self.children:
                child.order(STOP)
        elif time.monotonic() > self._signal[1] + _SAME_SIGNAL:
            raise Interrupted("Stopped at once. Earlier checkpoints are whole.", number)

    def kill_all(self) -> None:
        """All at once, so that none lives to complain about another."""
        for child in self.children:
            child.process.kill()

    def _listen(self) -> None:
        began = time.monotonic()
        ready = self._selector.select(_TICK)
        if self._idle is not None:
            # Capped, so that time spent suspended (Ctrl-Z, a closed lid) is no stall.
            self._idle += min(time.monotonic() - began, 5 * _TICK)
        if self._signal and self.leads:
            self._say(
                Logged(logging.INFO, "Finishing the round to save. Signal again to exit now.")
            )
        for key, _ in ready:
            if (events := key.data.read_events()) is None:
                self._selector.unregister(key.data)
            for event in events or ():
                self._route(key.data, event)

    def _listen_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _GRACE
        self._listen()
        while not condition() and time.monotonic() < deadline:
            self._listen()

    def _route(self, child: Child, event: Event) -> None:
        if isinstance(event, Reading):
            child.reading = event.files
        elif isinstance(event, Failed):
            child.failure = event
        elif isinstance(event, Logged):
            self._say(event)
        elif isinstance(event, DevicesChosen):
            self._deliver(event)
            self._release_held()
        elif isinstance(event, Beat):
            self._idle = 0.0
            self._release_held()
        else:
            self._idle = 0.0
            self._ended = event if isinstance(event, Ended) else self._ended
            if child.rank == 0:
                self._deliver(event)

    def _say(self, event: Logged) -> None:
        """Once, though every rank may find the same fault."""
        if self._held is not None and self.leads:
            self._held.append(event)
        elif event.text not in self._said and (self.leads or self._idle is not None):
            self._said.add(event.text)
            logger.log(event.level, "%s", event.text)

    def _release_held(self) -> None:
        held, self._held = self._held or [], None
        for event in held:
            self._say(event)

    def _deliver(self, event: Event) -> None:
        for sink in list(self.sinks):
            try:
                sink(event)
            except BrokenPipeError:  # nobody reads any more, as after `| head`
                self.sinks.remove(sink)
                self.on_signal(signal.SIGPIPE)
            except (OSError, DarknetError) as error:
                text = f"A log or chart cannot be written ({error}). Training goes on."
                self._say(Logged(logging.WARNING, text))

    def _stalled(self) -> DarknetError:
        for child in self.children:
            child.ask_for_stacks()
            child.order(REPORT)
        self._listen_until(lambda: all(child.reading is not None for child in self.children))
        return postmortem.of_stall(self.children, self.stall_timeout)
