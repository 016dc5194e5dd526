"""The one exception that stands for a fault which the user can mend."""

from __future__ import annotations

from os import PathLike


class DarknetError(Exception):
    """A fault in a file, an option or the machine. The message gives the cause and the remedy."""

    def __init__(
        self, message: str, path: str | PathLike[str] | None = None, line: int | None = None
    ) -> None:
        super().__init__(message, path, line)
        self.message = message
        self.path = path
        self.line = line

    def __str__(self) -> str:
        return located(self.message, self.path, self.line)


class UsageError(DarknetError):
    """A fault in the command line itself."""


def located(message: str, path: str | PathLike[str] | None, line: int | None = None) -> str:
    """Prefix a message with `path:line:`, the form that editors and terminals can follow."""
    if path is None:
        return message
    return f"{path}: {message}" if line is None else f"{path}:{line}: {message}"
