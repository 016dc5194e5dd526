"""The [net] section."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from darknetpy.formats import limits
from darknetpy.formats.cfg import Section
from darknetpy.layers.shape import Shape

POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "sgdr", "random")


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    max_batches: int
    policy: str
    burn_in: int
    power: float
    steps: tuple[tuple[int, float], ...]  # iteration and scale
    step: int
    scale: float
    gamma: float
    learning_rate_min: float
    sgdr_cycle: int
    sgdr_mult: int

    @classmethod
    def parse(cls, section: Section) -> Schedule:
        policy = section.word("policy", "constant", POLICIES)
        max_batches = section.integer("max_batches", 0, low=0)
        section.accept("steps", "scales")
        steps = section.integers("steps") if policy == "steps" else ()
        scales = section.numbers("scales") if policy == "steps" else ()
        if policy == "steps" and not 0 < len(steps) <= len(scales):
            raise section.error(
                "scales" if scales else "policy",
                "policy=steps needs a scale for each step, such as steps=800,900 and scales=.1,.1",
            )
        return cls(
            learning_rate=section.number("learning_rate", 0.001, low=0),
            max_batches=max_batches,
            policy=policy,
            burn_in=section.integer("burn_in", 0, low=0),
            power=section.number("power", 4.0, low=0),
            steps=tuple(zip(steps, scales, strict=False)),
            step=section.integer("step", 1, low=1 if policy == "step" else None),
            scale=section.number("scale", 1.0),
            gamma=section.number("gamma", 1.0),
            learning_rate_min=section.number("learning_rate_min", 0.00001),
            sgdr_cycle=section.integer("sgdr_cycle", max(max_batches, 1), low=1),
            sgdr_mult=section.integer("sgdr_mult", 2, low=1),
        )

    def stretched(self, max_batches: int) -> Schedule:
        """Return the same course of the rate over a run of another length."""
        if max_batches == self.max_batches or not self.max_batches:
            return replace(self, max_batches=max_batches)
        factor = max_batches / self.max_batches
        # A long cfg's burn-in would shrink to nothing, and the first steps would diverge.
        burn_in = min(self.burn_in, max(round(self.burn_in * factor), max_batches // 10))
        return replace(
            self,
            max_batches=max_batches,
            burn_in=burn_in,
            steps=tuple((round(step * factor), scale) for step, scale in self.steps),
            step=max(round(self.step * factor), 1),
            gamma=min(abs(self.gamma), 1) ** (1 / factor)
            if self.policy == "exp"
            else self.gamma / factor,
            sgdr_cycle=math.ceil(self.sgdr_cycle * factor),
        )

    def rate(self, iteration: int, chance: float) -> float:
        """The rate of an iteration, counted from 1. Only `policy=random` reads `chance`."""
        if iteration < self.burn_in:
            return self.learning_rate * (iteration / self.burn_in) ** self.power
        if self.policy == "sgdr":
            return self._cosine_with_restarts(iteration)
        try:
            return self.learning_rate * self._factor(iteration, chance)
        except OverflowError:
            return 0.0 if self.policy == "sigmoid" else math.inf

    def _factor(self, iteration: int, chance: float) -> float:
        factor = 1.0
        if self.policy == "steps":
            for step, scale in self.steps:
                if step > iteration:
                    break
                factor *= scale
        elif self.policy == "step":
            factor = self.scale ** (iteration // self.step)
        elif self.policy == "exp":
            factor = self.gamma**iteration
        elif self.policy == "poly" and self.max_batches:
            # Several replicas may step past max_batches.
            factor = max(1 - iteration / self.max_batches, 0) ** self.power
        elif self.policy == "sigmoid":
            factor = 1 / (1 + math.exp(self.gamma * (iteration - self.step)))
        elif self.policy == "random":
            factor = chance**self.power
        return factor

    def _cosine_with_restarts(self, iteration: int) -> float:
        # A step past the end must not begin a new cycle at the full rate.
        position, cycle = min(iteration, self.max_batches or iteration), self.sgdr_cycle
        while position > cycle:
            position, cycle = position - cycle, cycle * self.sgdr_mult
        swing = self.learning_rate - self.learning_rate_min
        return self.learning_rate_min + swing * (1 + math.cos(math.pi * position / cycle)) / 2


@dataclass(frozen=True)
class Augmentation:
    flip: bool
    hue: float
    saturation: float
    exposure: float
    blur: int
    gaussian_noise: int
    mixup: bool
    mosaic: bool
    mosaic_bound: bool
    resize_step: int
    # For classifiers only:
    cutmix: bool
    angle: float
    aspect: float
    min_crop: int
    max_crop: int
    label_smooth_eps: float

    @classmethod
    def parse(cls, section: Section, width: int) -> Augmentation:
        # Darknet keeps the three ways of mixing in one number, which `mixup` may set directly.
        mixing = section.integer("mixup", 0, low=0, high=4)
        mosaic, cutmix = section.flag("mosaic"), section.flag("cutmix")
        if not mosaic and not cutmix:
            mosaic, cutmix = mixing in (3, 4), mixing in (2, 4)
        return cls(
            flip=section.flag("flip", True),
            hue=section.number("hue", 0.0),
            saturation=section.number("saturation", 1.0, low=0),
            exposure=section.number("exposure", 1.0, low=0),
            blur=section.integer("blur", 0, low=0),
            gaussian_noise=min(section.integer("gaussian_noise", 0, low=0), 127),
            mixup=mixing == 1 and not mosaic and not cutmix,
            mosaic=mosaic,
            mosaic_bound=section.flag("mosaic_bound"),
            resize_step=section.integer("resize_step", 32, low=1, high=limits.MAX_SIDE),
            cutmix=cutmix,
            angle=section.number("angle", 0.0),
            aspect=section.number("aspect", 1.0, low=0),
            min_crop=section.integer("min_crop", width, low=1, high=2 * limits.MAX_SIDE),
            max_crop=section.integer("max_crop", 2 * width, low=1, high=2 * limits.MAX_SIDE),
            label_smooth_eps=section.number("label_smooth_eps", 0.0, low=0, high=1),
        )


@dataclass(frozen=True)
class Adam:
    beta1: float
    beta2: float
    epsilon: float


@dataclass(frozen=True)
class Net:
    shape: Shape
    mini_batch: int
    subdivisions: int
    letter_box: bool
    momentum: float
    decay: float
    adam: Adam | None
    ema_alpha: float
    loss_scale: float
    max_chart_loss: float
    schedule: Schedule
    augmentation: Augmentation

    @property
    def batch(self) -> int:
        """The images of an iteration. Like Darknet, this drops what does not divide."""
        return self.mini_batch * self.subdivisions

    def scaled_size(self, scale: float) -> tuple[int, int]:
        """The width and height for a scale that `random` drew, rounded up as in Darknet."""
        step = self.augmentation.resize_step
        _, down, across = (int(scale * side / step + 1.5) * step for side in self.shape)
        return across, down

    @classmethod
    def parse(cls, section: Section) -> Net:
        shape = Shape(
            section.integer("channels", 0, low=1, high=limits.MAX_CHANNELS),
            section.integer("height", 0, low=1, high=limits.MAX_SIDE),
            section.integer("width", 0, low=1, high=limits.MAX_SIDE),
        )
        if not shape.values:
            raise section.error(None, "[net] needs width, height and channels, such as width=416")
        batch = section.integer("batch", 1, low=1, high=limits.MAX_BATCH)
        # Users set batch=1 for detection and leave the subdivisions as they were.
        subdivisions = min(section.integer("subdivisions", 1, low=1), batch)
        adam = Adam(
            section.number("B1", 0.9, low=0, high=0.999999),
            section.number("B2", 0.999, low=0, high=0.999999),
            section.number("eps", 0.000001, low=0),
        )
        section.accept(
            "inputs", "max_epochs", "seen", "optimized_memory", "workspace_size_limit_MB",
            "use_cuda_graph", "show_receptive_field", "try_fix_nan", "augment_speed", "seq_scales",
            "sequential_subdivisions",
        )  # fmt: skip
        return cls(
            shape=shape,
            mini_batch=batch // subdivisions,
            subdivisions=subdivisions,
            letter_box=section.flag("letter_box"),
            momentum=section.number("momentum", 0.9),
            decay=section.number("decay", 0.0001),
            adam=adam if section.flag("adam") else None,
            ema_alpha=section.number("ema_alpha", 0.0, low=0, high=1),
            loss_scale=section.number("loss_scale", 1.0, low=1e-9),
            max_chart_loss=section.number("max_chart_loss", 20.0),
            schedule=Schedule.parse(section),
            augmentation=Augmentation.parse(section, shape.width),
        )


# Keys that change only how Darknet trains, in ways that are not built. Detection ignores them.
UNSUPPORTED_IN_TRAINING = (
    "adversarial_lr", "attention", "badlabels_rejection_percentage", "contrastive",
    "contrastive_color", "contrastive_jit_flip", "dynamic_minibatch", "equidistant_point",
    "num_sigmas_reject_badlabels", "track", "unsupervised", "weights_reject_freq",
)  # fmt: skip
