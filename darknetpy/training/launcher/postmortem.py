"""The one message about a run that ended badly."""

from __future__ import annotations

from collections.abc import Sequence

from darknetpy import system
from darknetpy.errors import DarknetError
from darknetpy.training.launcher.child import Child

_AFTERWARDS = "Earlier checkpoints are whole: -resume goes on from _last.weights."


def _died_silently(child: Child) -> bool:
    return bool(child.process.poll()) and child.failure is None


def is_explained(children: Sequence[Child]) -> bool:
    """False while all that is known is that a rank lost touch with another."""
    causes = {child.failure.cause for child in children if child.failure}
    return bool(causes - {"peer"}) or any(map(_died_silently, children))


def of_failure(children: Sequence[Child]) -> DarknetError:
    failures = {c.failure.cause: (c.name, c.failure.message) for c in children[::-1] if c.failure}
    if "user" in failures:
        return DarknetError(failures["user"][1])
    if "bug" in failures:
        name, trace = failures["bug"]
        return DarknetError(f"{name} met an unexpected fault. {_AFTERWARDS}\n{trace}")
    for child in filter(_died_silently, children):
        message = f"{child.name} {system.manner_of_death(child.process.returncode)}. {_AFTERWARDS}"
        return DarknetError(f"{message}\n{child.stacks()}".rstrip())
    name, detail = failures.get("peer", (children[0].name, "it exited"))
    return DarknetError(
        f"{name} lost touch with another replica, whose own output has the cause ({detail}). "
        + _AFTERWARDS
    )


def of_stall(children: Sequence[Child], timeout: float) -> DarknetError:
    lines = [
        f"training stalled: no progress for {timeout:g} s (-stall_timeout sets this). {_AFTERWARDS}"
    ]
    for child in children:
        if child.reading is None:
            lines.append(f"{child.name} does not answer: it is suspended, or stuck in native code.")
        lines += [f"{child.name} is reading {path}" for path in child.reading or ()]
    for child in children:
        if stacks := child.stacks():
            lines += ["", f"Stacks of {child.name}:", stacks]
    return DarknetError("\n".join(lines))
