"""A run as plain records, for the JSON Lines log and for callbacks. Their form is public."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from darknetpy.training.events import DevicesChosen, Ended, Event, Planned, Saved, Scored, Stepped

VERSION = 1

Entry = dict[str, Any]

# The events' own fields may change; these may only be added to.
_PUBLIC: dict[type[Event], tuple[str, str]] = {
    Planned: ("start", "name task iteration max_batches training_images"),
    Stepped: (
        "step",
        "iteration images loss average_loss rate size seconds images_per_second waiting_share "
        "hours_left",
    ),
    Scored: ("score", "iteration score best is_best loss details"),
    Saved: ("save", "iteration kind path"),
    Ended: ("end", "iteration finished weights"),
}


class RecordSink:
    def __init__(self, receive: Callable[[Entry], object]) -> None:
        self._receive = receive
        self._devices: list[str] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, DevicesChosen):
            self._devices = event.devices
        elif type(event) in _PUBLIC:
            kind, keys = _PUBLIC[type(event)]
            entry = {"version": VERSION, "event": kind, "time": round(time.time(), 3)}
            entry.update({key: getattr(event, key) for key in keys.split()})
            if isinstance(event, Planned):
                entry["devices"] = self._devices
            self._receive(entry)


class LogSink(RecordSink):
    """Adds to `<backup>/<name>_log.jsonl`, which so holds a run and all its resumptions."""

    def __init__(self) -> None:
        super().__init__(self._write)
        self._path: Path | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Planned):
            self._path = Path(event.backup, f"{event.name}_log.jsonl").absolute()
        super().__call__(event)

    def close(self) -> None:
        """The file is open only while a line is written, so it returns if its folder does."""

    def _write(self, entry: Entry) -> None:
        if not self._path:
            return
        with self._path.open("a+b", 0) as file:
            ends_well = True
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                ends_well = file.read(1) == b"\n"  # a full disk may have cut the last line short
            file.write((b"" if ends_well else b"\n") + f"{json.dumps(entry)}\n".encode())
