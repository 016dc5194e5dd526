"""The settings that Darknet's library keeps for a whole process, and hank-ai's version calls."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from darknetpy.compat.c_values import AnyPath, as_int, as_path
from darknetpy.errors import DarknetError
from darknetpy.model.devices import find_device

logger = logging.getLogger(__name__)


@dataclass
class _Settings:
    device: int | str | None = None
    verbose: bool = False
    output: logging.FileHandler | None = None


settings = _Settings()


def set_gpu(index: int) -> None:
    """Choose the GPU for the networks that are loaded from now on. Below 0 means the CPU.

    Scripts call this whatever the machine, so without any GPU it is a warning and no error.
    """
    index, settings.device = as_int("index", index), "cpu"
    if index >= 0:
        default, why = find_device(None)
        if default.type == "cpu":
            logger.warning("set_gpu(%d) has no effect: running on %s.", index, why)
        else:
            settings.device = index


def set_verbose(flag: object) -> None:
    """Choose whether loading a network prints its table of layers."""
    settings.verbose = bool(flag)


def set_output_stream(filename: AnyPath | None) -> None:
    """Send the library's lines and warnings to a file, or with no name to the console again."""
    if settings.output:
        logging.getLogger("darknetpy").removeHandler(settings.output)
        settings.output.close()
    settings.output = _log_file(filename) if filename else None
    if settings.output:
        logging.getLogger("darknetpy").addHandler(settings.output)


def _log_file(filename: AnyPath) -> logging.FileHandler:
    path = as_path("filename", filename)
    try:
        return logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise DarknetError(f"cannot write the file: {error.strerror}", path) from error


def report(lines: Iterable[str]) -> None:
    print(*lines, sep="\n", file=settings.output.stream if settings.output else None, flush=True)


def version_short() -> bytes:
    from importlib.metadata import version

    return version("darknetpy-torch").encode()


def version_string() -> bytes:
    return b"darknetpy " + version_short()


def show_version_info() -> None:
    report([version_string().decode(), f"The default device is {find_device(None)[1]}."])
