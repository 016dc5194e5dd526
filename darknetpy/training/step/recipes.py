"""The recipes: which update rule a run uses, and at what rate."""

from __future__ import annotations

from abc import ABC, abstractmethod

from darknetpy.data.augment.detection_samples import CLOSING_JITTER
from darknetpy.data.randomness import Purpose, generator
from darknetpy.formats.training_state import Record
from darknetpy.layers.yolo import Yolo
from darknetpy.model.spec import NetworkSpec
from darknetpy.training.pitfalls import warn_of_schedule
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.muon import MuonOptimiser
from darknetpy.training.step.optimiser import Optimiser

_FEW_STEPS = 300  # under which `-sync weights` is known to fall behind one device


class Recipe(ABC):
    """A schedule, which can be fitted to a new end while the run goes on, and its optimiser."""

    advice: str  # for a run that diverges
    warm_up: int  # the iterations before which no score is due

    def __init__(
        self, spec: NetworkSpec, record: Record, batches_per_step: int, scale: float | None
    ) -> None:
        """`scale` is `-lr_scale`."""
        self.spec, self.record, self.scale = spec, record, scale
        self.batches_per_step = batches_per_step
        self._optimiser: Optimiser | None = None
        self.revise(spec.net.schedule.max_batches)

    def optimiser(self, flat: FlatWeights) -> Optimiser:
        self._optimiser = self._make_optimiser(flat)
        self._optimiser.revise(self.end, self.steps)
        return self._optimiser

    def revise(self, max_batches: int) -> None:
        """Fit the whole schedule to a run that ends at this iteration."""
        self.end, self.steps = max_batches, -(-max_batches // self.batches_per_step)
        if self._optimiser:
            self._optimiser.revise(self.end, self.steps)

    def is_closing(self, iteration: int, training_images: int) -> bool:
        """Tell whether a detector's samples after so many iterations get less augmentation."""
        return False

    @abstractmethod
    def rate(self, iteration: int) -> float:
        """Return the rate of the step that ends at this iteration."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Return the recipe's lines of the plan."""

    @abstractmethod
    def _make_optimiser(self, flat: FlatWeights) -> Optimiser: ...


class DarknetRecipe(Recipe):
    """The cfg's own optimiser and schedule."""

    def __init__(
        self, spec: NetworkSpec, record: Record, batches_per_step: int, scale: float | None
    ) -> None:
        super().__init__(spec, record, batches_per_step, scale)
        warn_of_schedule(spec)
        self._factor = batches_per_step if scale is None else scale
        self.advice = "lower learning_rate, raise burn_in, or try -recipe fast"
        if batches_per_step > 1:
            self.advice = f"try -lr_scale 1 or -sync exact; or {self.advice}"

    def revise(self, max_batches: int) -> None:
        super().revise(max_batches)
        self.schedule = self.spec.net.schedule.stretched(max_batches)
        self.warm_up = self.schedule.burn_in

    def rate(self, iteration: int) -> float:
        draws = self.schedule.policy == "random"
        chance = generator(self.record.seed, Purpose.RATE, iteration).random() if draws else 0.0
        return self._factor * self.schedule.rate(iteration, chance)

    def describe(self) -> list[str]:
        net, schedule, factor = self.spec.net, self.schedule, self._factor
        scaled = f" ({schedule.learning_rate:g} x {factor:g})" if factor != 1 else ""
        lines = [
            f"Learning Rate: {schedule.learning_rate * factor:g}{scaled}, "
            f"Momentum: {net.momentum:g}, Decay: {net.decay:g}, policy={schedule.policy}, "
            f"burn_in={schedule.burn_in}"
        ]
        if self.batches_per_step > 1 and self.steps < _FEW_STEPS:
            lines.append(
                f"Note: with {self.batches_per_step} replicas this run has only {self.steps} "
                "steps, and may learn less than on one device. -sync exact gives one device's "
                "result"
            )
        return lines

    def _make_optimiser(self, flat: FlatWeights) -> Optimiser:
        return Optimiser(flat, self.spec.net)


class FastRecipe(Recipe):
    """Muon, at a rate that rises, stays and falls to 0, and follows from the run's length alone."""

    advice = "try -lr_scale 0.5"
    RATE, AT_STEPS, POWER = 0.04, 240, 1 / 3  # the peak rate falls with the run's length
    WARM_UP, DECAY, CLOSING = 1 / 12, 0.7, 0.2  # shares of the run
    CLOSING_EPOCHS = 30  # too few to learn a set by heart, so strong augmentation only slows them

    def revise(self, max_batches: int) -> None:
        super().revise(max_batches)
        self.peak = self.RATE * (self.AT_STEPS / max(self.steps, self.AT_STEPS)) ** self.POWER
        self.peak *= 1 if self.scale is None else self.scale
        self.warm_up = max(min(round(self.WARM_UP * self.end), 1000), 1)

    def rate(self, iteration: int) -> float:
        left = max(self.end - iteration + self.batches_per_step, 0)
        return self.peak * min(iteration / self.warm_up, 1, left / (self.DECAY * self.end))

    def is_closing(self, iteration: int, training_images: int) -> bool:
        least = self.CLOSING_EPOCHS * training_images / self.spec.net.batch
        return iteration >= round(self.end - max(self.CLOSING * self.end, least))

    def describe(self) -> list[str]:
        keys = "learning_rate momentum decay policy steps scales burn_in adam ema_alpha"
        replaced = [key for key in keys.split() if key in self.spec.net_section]
        aligned = self.record.loss == "aligned" and any(type(h) is Yolo for h in self.spec.heads)
        closing = (
            f"Augmentation: jitter is at most {CLOSING_JITTER} and no images are mixed in the last "
            f"{self.CLOSING_EPOCHS} epochs, or the last {self.CLOSING:.0%} of the run if longer"
        )
        return [
            f"Recipe: fast (Muon and Adam), in place of the cfg's {', '.join(replaced) or 'SGD'}",
            *["Loss: task-aligned, in place of the [yolo] layers' own and its keys"] * aligned,
            *[closing] * bool(self.spec.heads),
            f"Learning Rate: {self.peak:.3g} from iteration {self.warm_up}, falling to 0 from "
            f"iteration {round((1 - self.DECAY) * self.end)}",
        ]

    def _make_optimiser(self, flat: FlatWeights) -> Optimiser:
        return MuonOptimiser(flat, self.spec, self.record.trained_layers, self.steps)


RECIPES: dict[str, type[Recipe]] = {"darknet": DarknetRecipe, "fast": FastRecipe}
