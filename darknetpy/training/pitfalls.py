"""Settings of a cfg that train without an error, and waste the run."""

from __future__ import annotations

from collections.abc import Sequence

from darknetpy.data.sets.findings import harm_of_mirroring
from darknetpy.model.spec import NetworkSpec


def warn_of_schedule(spec: NetworkSpec) -> None:
    """Warn where the cfg's rates do not suit its max_batches."""
    section, schedule = spec.net_section, spec.net.schedule
    end, steps = schedule.max_batches, [step for step, _ in schedule.steps]
    if end < 100:  # A trial of the set-up, which is not meant to learn.
        return
    usual = f"steps={end * 8 // 10},{end * 9 // 10}"
    if not schedule.learning_rate:
        section.warn("learning_rate", "learning_rate=0 learns nothing. Try learning_rate=0.001.")
    if schedule.burn_in > end / 2:
        section.warn(
            "burn_in",
            f"burn_in={schedule.burn_in} keeps the rate low for most or all of max_batches={end}. "
            f"Try burn_in={min(end // 6, 1000)}.",
        )
    if late := [step for step in steps if step >= end]:
        outcome = "never drops" if late == steps else f"does not drop at {late[0]}"
        section.warn(
            "steps",
            f"steps={','.join(map(str, steps))} goes past max_batches={end}, so the rate "
            f"{outcome}. Try {usual}, which is 80% and 90% of it.",
        )
    elif steps != sorted(steps):
        section.warn("steps", f"steps must rise, or the earlier ones come late. Try {usual}.")
    elif steps and schedule.rate(max(end // 4, schedule.burn_in), 0) < schedule.learning_rate / 50:
        section.warn(
            "steps",
            f"steps and scales leave almost no rate for three quarters of max_batches={end}. "
            f"Try {usual} and scales=.1,.1.",
        )


def warn_of_mirroring(spec: NetworkSpec, names: Sequence[str]) -> None:
    """Warn if `flip` changes what a class means."""
    if spec.net.augmentation.flip and (harm := harm_of_mirroring(names)):
        spec.net_section.warn(
            "flip", f"training mirrors images, which {harm}. Set flip=0 in [net]."
        )
