"""Starts a process per device and watches over them. It imports no torch and holds no GPU.

Whatever ends a run, this reports it once, and no process of the run is left.
"""

from __future__ import annotations

import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from darknetpy import system
from darknetpy.data.media.flaws import Relay
from darknetpy.errors import DarknetError
from darknetpy.signals import CLOSED_PIPE, TERMINAL_SIGNALS, Interrupted, handling
from darknetpy.training.events import (
    Beat,
    DevicesChosen,
    Emit,
    Ended,
    Event,
    Failed,
    Logged,
    Reading,
    Stepped,
)
from darknetpy.training.inputs import check_inputs
from darknetpy.training.launcher import postmortem
from darknetpy.training.launcher.child import Child
from darknetpy.training.launcher.link import GIVE_UP, REPORT, STOP
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import local_ranks, torchrun_ranks, under_torchrun

logger = logging.getLogger(__name__)

_TICK = 0.1  # seconds
_GRACE = 4.0  # seconds for the ranks to say their last words
_SAVE_GRACE = 20.0  # seconds for the leader to save after a fault
_SAME_SIGNAL = 0.05  # seconds within which a signal is an echo, as `timeout` sends one


def launch(
    options: TrainOptions,
    sinks: Sequence[Emit],
    callback: Emit | None = None,
    signals: Sequence[int] = (),
) -> Ended:
    """Train to the end, passing each event to the sinks. Any other outcome raises.

    A sink that cannot write is warned of. An exception from `callback` stops the run, and so
    do SIGINT, SIGTERM, SIGHUP and `signals`.
    """
    launched = time.monotonic()
    with ExitStack() as stack:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            system.die_with_parent()
        if under_torchrun():
            ranks = torchrun_ranks(options.gpus)
        else:
            # The ranks meet in a private folder, so that no port is opened.
            folder = tempfile.TemporaryDirectory(prefix="darknetpy-", ignore_cleanup_errors=True)
            ranks = local_ranks(options.gpus, os.path.join(stack.enter_context(folder), "store"))
        if ranks[0].rank == 0:
            check_inputs(options)
        supervisor = _Supervisor(sinks, callback, options.stall_timeout, ranks[0].rank == 0)
        stops = {
            number
            for number in map(signal.Signals, (*TERMINAL_SIGNALS, *signals))
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN  # nohup
        }
        stack.enter_context(handling(stops, supervisor.on_signal))
        relay = stack.enter_context(closing(Relay()))
        for info in ranks:
            supervisor.children.append(child := Child(options, info, launched))
            stack.callback(child.end)
            relay.follow(child.process.stderr)
        stack.callback(supervisor.kill_all)
        return supervisor.watch()


class _Supervisor:
    def __init__(
        self, sinks: Sequence[Emit], callback: Emit | None, stall_timeout: float, leads: bool
    ) -> None:
        self.children: list[Child] = []
        self.sinks, self.stall_timeout, self.leads = list(sinks), stall_timeout, leads
        self._talking: dict[int, Child] = {}  # by the pipe of reports, until that ends
        self._idle: float | None = None  # seconds without progress; None until training starts
        self._signal: tuple[int, float] | None = None  # its number and time
        self._callback = callback
        self._callback_error: Exception | None = None
        self._stopping = self._stepped = False
        self._ended: Ended | None = None
        self._said: set[str] = set()
        self._held: list[Logged] | None = []  # until the devices have been named

    def watch(self) -> Ended:
        self._talking = {child.fileno(): child for child in self.children}
        while self._talking:
            self._listen()
            if any(child.failure or child.process.poll() for child in self.children):
                self._listen_until(lambda: postmortem.is_explained(self.children))
                self._let_leader_save()
                self._release_held()
                raise postmortem.of_failure(self.children)
            if self.stall_timeout and (self._idle or 0) > self.stall_timeout:
                raise self._stalled()
        if self._ended is None:
            for child in self.children:
                child.process.wait()
            raise postmortem.of_failure(self.children)
        if self._callback_error:
            raise self._callback_error
        if not self._ended.finished:
            quiet_cause = CLOSED_PIPE if self._stopping else signal.SIGTERM
            raise Interrupted(
                f"Stopped at iteration {self._ended.iteration}. To resume, run the same command "
                f"with -resume, which goes on from {self._ended.weights}.",
                self._signal[0] if self._signal else quiet_cause,
            )
        return self._ended

    def on_signal(self, number: int, _frame: object = None) -> None:
        if self._idle is None:
            raise Interrupted("Stopped before training began.", number)
        if self._signal is None:
            self._signal = number, time.monotonic()
            self._stop()
        elif time.monotonic() > self._signal[1] + _SAME_SIGNAL:
            raise Interrupted("Stopped at once. Earlier checkpoints are whole.", number)

    def _stop(self) -> None:
        """Have the ranks finish the round and save."""
        self._stopping = True
        for child in self.children:
            child.order(STOP)

    def kill_all(self) -> None:
        """Kill the ranks at once, so that none lives to complain about another."""
        for child in self.children:
            child.process.kill()

    def _listen(self) -> None:
        began = time.monotonic()
        ready = system.readable(self._talking, _TICK)
        if self._idle is not None:
            # Capped, so that time spent suspended (Ctrl-Z, a closed lid) is no stall.
            self._idle += min(time.monotonic() - began, 5 * _TICK)
        if self._signal and self.leads:
            self._say(
                Logged(logging.INFO, "Finishing the round to save. Signal again to exit now.")
            )
        for pipe in ready:
            child = self._talking[pipe]
            if (events := child.read_events()) is None:
                del self._talking[pipe]
            for event in events or ():
                self._route(child, event)

    def _listen_until(self, condition: Callable[[], bool], seconds: float = _GRACE) -> None:
        deadline = time.monotonic() + seconds
        self._listen()
        while not condition() and time.monotonic() < deadline:
            self._listen()

    def _let_leader_save(self) -> None:
        leader = self.children[0]
        if self.leads and self._stepped:
            self._listen_until(lambda: leader.fileno() not in self._talking, _SAVE_GRACE)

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
            self._stepped |= isinstance(event, Stepped)
            self._ended = event if isinstance(event, Ended) else self._ended
            if child.rank == 0:
                self._deliver(event)

    def _say(self, event: Logged) -> None:
        """Log a message once, though every rank may find the same fault."""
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
                # It is no signal: Ctrl-C also ends `tee`, and must not count twice for that.
                if self._idle is None:
                    raise Interrupted("Stopped before training began.", CLOSED_PIPE) from None
                self._stop()
            except (OSError, DarknetError) as error:
                text = f"A log or chart cannot be written ({error}). Training goes on."
                self._say(Logged(logging.WARNING, text))
        if self._callback and not self._callback_error:
            try:
                self._callback(event)
            except Exception as error:
                self._callback_error = error
                self._stop()

    def _stalled(self) -> DarknetError:
        for child in self.children:
            child.order(REPORT)
        self._listen_until(lambda: all(child.reading is not None for child in self.children))
        if silent := [child for child in self.children if child.reading is None]:
            for child in silent:
                system.ask_for_stacks(child.process)
            self._listen_until(lambda: all(child.stacks() for child in silent), _GRACE / 4)
            self._listen()
        error = postmortem.of_stall(self.children, self.stall_timeout)
        if not silent and any(child.reading for child in self.children):
            for child in self.children:
                child.order(GIVE_UP)
            self._let_leader_save()
        return error
