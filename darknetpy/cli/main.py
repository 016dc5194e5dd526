"""The `darknetpy` command: runs a handler, and turns every fault into one message."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import itertools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from darknetpy.cli import interrupts
from darknetpy.cli.output import messages
from darknetpy.errors import DarknetError, UsageError, located
from darknetpy.optional import explaining_imports

_HELP = {"-h", "-help", "--help"}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:  # Python's last collections of garbage take a tenth of a short command's time
        atexit.register(gc.freeze)
        # Idle BLAS threads then spin for 2**20 cycles, and not all through the imports.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name must not crash a narrow terminal
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        with messages.on_stderr(), interrupts.raising(), warnings.catch_warnings():
            # Pillow only reads headers for us, so its worries about decoding do not apply.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            with explaining_imports():
                return _run(words)
    except DarknetError as error:
        messages.say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as stop:
        messages.say(str(stop) or "Interrupted.")
        return getattr(stop, "exit_status", 130)
    except BrokenPipeError:  # as after `| head`
        return 1
    except OSError as error:
        messages.say(f"error: {located(error.strerror or str(error), error.filename)}")
        return 1
    except (MemoryError, RuntimeError) as error:
        from darknetpy.ops.runtime.shortage import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        messages.say("error: out of memory: lower the cfg's width and height, or free some")
        return 1
    finally:
        _drop_unwritable_output()


def _asks_for_help(words: list[str]) -> bool:
    """Before a number, `-h` is the height in pjreddie's scripts."""
    pairs = itertools.pairwise([*map(str.strip, words), ""])
    asked = any(word in _HELP and not (word == "-h" and after.isdigit()) for word, after in pairs)
    return asked or not words or words[0] == "help"


def _drop_unwritable_output() -> None:
    """Discard output that cannot be flushed, or Python would fail on it again as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(words: list[str]) -> int:
    if _asks_for_help(words):
        from darknetpy.cli.parsing.usage import help_text

        print(help_text([word for word in words if word != "help"]))
        return 0
    if words in (["version"], ["--version"], ["-version"]):
        from importlib.metadata import version

        print(f"darknetpy {version('darknetpy-torch')}")
        return 0
    with _collector_paused():
        from darknetpy.cli.output.destinations import guard_outputs
        from darknetpy.cli.parsing.arguments import parse

        arguments = parse(words)
        guard_outputs(arguments)
        module, function = arguments.command.handler.split(":")
        handler = getattr(importlib.import_module(f"darknetpy.cli.commands.{module}"), function)
    return handler(arguments) or 0


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Imports make many objects and little garbage, so looking for it meanwhile is a waste."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with the next line, this moves them all to the oldest generation unsearched
        gc.unfreeze()
        if was_on:
            gc.enable()
