"""The recipes: which update rule a run uses, and at what rate."""

from __future__ import annotations

from typing import Protocol

from darknetpy.data.randomness import Purpose, generator
from darknetpy.formats.training_state import Record
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.pitfalls import warn_of_schedule
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.muon import MuonOptimiser
from darknetpy.training.step.optimiser import Optimiser

_FEW_STEPS = 300  # under which `-sync weights` is known to fall behind one device


class Recipe(Protocol):
    advice: str  # for a run that diverges
    warm_up: int  # the iterations before which no score is due
    mixing_ends: int | None  # the count of images after which a detector's samples have no mosaic

    def optimiser(self, flat: FlatWeights) -> Optimiser: ...

    def rate(self, iteration: int) -> float:
        """Return the rate of the step that ends at this iteration."""

    def describe(self) -> list[str]:
        """Return the recipe's lines of the plan."""


class DarknetRecipe:
    """The cfg's own optimiser and schedule."""

    mixing_ends: int | None = None

    def __init__(
        self, spec: NetworkSpec, record: Record, batches_per_step: int, scale: float | None
    ) -> None:
        self.net, self.seed, self.batches_per_step = spec.net, record.seed, batches_per_step
        warn_of_schedule(spec)
        self.scale = batches_per_step if scale is None else scale
        self.warm_up = spec.net.schedule.burn_in
        self.advice = "lower learning_rate, raise burn_in, or try -recipe fast"
        if batches_per_step > 1:
            self.advice = f"try -lr_scale 1 or -sync exact; or {self.advice}"

    def optimiser(self, flat: FlatWeights) -> Optimiser:
        return Optimiser(flat, self.net)

    def rate(self, iteration: int) -> float:
        schedule = self.net.schedule
        draws = schedule.policy == "random"
        chance = generator(self.seed, Purpose.RATE, iteration).random() if draws else 0.0
        return self.scale * schedule.rate(iteration, chance)

    def describe(self) -> list[str]:
        net, schedule, scale = self.net, self.net.schedule, self.scale
        scaled = f" ({schedule.learning_rate:g} x {scale:g})" if scale != 1 else ""
        lines = [
            f"Learning Rate: {schedule.learning_rate * scale:g}{scaled}, "
            f"Momentum: {net.momentum:g}, Decay: {net.decay:g}, policy={schedule.policy}, "
            f"burn_in={schedule.burn_in}"
        ]
        if (
            self.batches_per_step > 1
            and (steps := _steps(net.schedule.max_batches, self.batches_per_step)) < _FEW_STEPS
        ):
            lines.append(
                f"Note: with {self.batches_per_step} replicas this run has only {steps} "
                "steps, and may learn "
                "less than on one device. -sync exact gives one device's result"
            )
        return lines


class FastRecipe:
    """Muon, at a rate that rises, stays and falls to 0, and follows from the run's length alone."""

    advice = "try -lr_scale 0.5"
    RATE, AT_STEPS, POWER = 0.04, 240, 1 / 3  # the peak rate falls with the run's length
    WARM_UP, DECAY, MIXING = 1 / 12, 0.7, 0.8  # shares of the run

    def __init__(
        self, spec: NetworkSpec, record: Record, batches_per_step: int, scale: float | None
    ) -> None:
        self.spec, self.trained_layers, self.batches_per_step = (
            spec,
            record.trained_layers,
            batches_per_step,
        )
        self.end = spec.net.schedule.max_batches
        self.mixing_ends: int | None = round(self.MIXING * self.end) * spec.net.batch
        self.steps = _steps(self.end, batches_per_step)
        self.peak = self.RATE * (self.AT_STEPS / max(self.steps, self.AT_STEPS)) ** self.POWER
        self.peak *= 1 if scale is None else scale
        self.warm_up = max(min(round(self.WARM_UP * self.end), 1000), 1)

    def optimiser(self, flat: FlatWeights) -> Optimiser:
        return MuonOptimiser(flat, self.spec, self.trained_layers, self.steps)

    def rate(self, iteration: int) -> float:
        left = max(self.end - iteration + self.batches_per_step, 0)
        return self.peak * min(iteration / self.warm_up, 1, left / (self.DECAY * self.end))

    def describe(self) -> list[str]:
        keys = "learning_rate momentum decay policy steps scales burn_in adam ema_alpha"
        replaced = [key for key in keys.split() if key in self.spec.net_section]
        return [
            f"Recipe: fast (Muon and Adam), in place of the cfg's {', '.join(replaced) or 'SGD'}",
            f"Learning Rate: {self.peak:.3g} from iteration {self.warm_up}, falling to 0 from "
            f"iteration {round((1 - self.DECAY) * self.end)}",
        ]


def _steps(iterations: int, batches_per_step: int) -> int:
    return -(-iterations // batches_per_step)


RECIPES: dict[str, type[DarknetRecipe | FastRecipe]] = {
    "darknet": DarknetRecipe,
    "fast": FastRecipe,
}
