"""What every layer has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol, TypedDict

from darknetpy.formats.cfg import Section
from darknetpy.layers.shape import Shape as Shape
from darknetpy.ops.support import FUSED_ACTIVATIONS

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context
    from darknetpy.layers.net import Net
    from darknetpy.ops.deferred import Value

INPUT = -1  # the source of the first layer

ACTIVATIONS = (
    *FUSED_ACTIVATIONS, "elu", "gelu", "hard_mish", "hardtan", "lhtan", "loggy", "plse", "ramp",
    "relie", "revleaky", "selu", "stair", "tanh", "normalize_channels",
    "normalize_channels_softmax", "normalize_channels_softmax_maxval",
)  # fmt: skip


class Array(NamedTuple):
    """One array of a layer in the .weights file."""

    name: str
    shape: tuple[int, ...]
    # Weights and parameters learn, and of the two only weights decay.
    role: Literal["weight", "parameter", "statistic"]
    initial: tuple[float, float] = (0.0, 0.0)  # the range of a uniform draw

    @property
    def values(self) -> int:
        return math.prod(self.shape)


def norm_arrays(channels: int) -> tuple[Array, ...]:
    """What batch norm stores besides the bias."""
    return (
        Array("scale", (channels,), "parameter", (1, 1)),
        Array("rolling_mean", (channels,), "statistic"),
        Array("rolling_variance", (channels,), "statistic"),
    )


def weight_array(shape: tuple[int, ...], inputs: int) -> Array:
    """Weights for units that have so many inputs each."""
    spread = math.sqrt(2 / inputs)
    return Array("weight", shape, "weight", (-spread, spread))


@dataclass(frozen=True)
class LayerTraining:
    """The training keys that any layer may have."""

    learning_rate: float = 1.0
    stopbackward: int = 0
    onlyforward: bool = False
    train_only_bn: bool = False
    dont_update: int = 0
    burnin_update: int = 0
    clip: float = 0.0
    dontload: bool = False
    dontloadscales: bool = False
    frozen: bool = False  # lies before a `stopbackward=1`

    @classmethod
    def parse(cls, section: Section) -> LayerTraining:
        return cls(
            learning_rate=section.number("learning_rate", 1.0),
            stopbackward=section.integer("stopbackward", 0, low=0),
            onlyforward=section.flag("onlyforward"),
            train_only_bn=section.flag("train_only_bn"),
            dont_update=section.integer("dont_update", 0),
            burnin_update=section.integer("burnin_update", 0),
            clip=section.number("clip", 0.0, low=0),
            dontload=section.flag("dontload"),
            dontloadscales=section.flag("dontloadscales"),
        )


class Wiring(TypedDict):
    """The fields that every Layer has."""

    section: Section
    index: int
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]
    training: LayerTraining


class LayerState(Protocol):
    """What a layer's `forward` reads of its torch module, `model.module.Block`."""

    training: bool

    @property
    def spec(self) -> Layer: ...

    @property
    def shares_weights_with(self) -> LayerState | None: ...

    def __getattr__(self, name: str) -> Tensor:
        """One of the layer's arrays or constants."""


@dataclass(frozen=True)
class ParseContext:
    """What a layer is parsed from: its section, [net] and the layers before it."""

    section: Section
    net: Net
    earlier: Sequence[Layer]

    @property
    def previous(self) -> int:
        return len(self.earlier) - 1

    def references(self, key: str) -> tuple[int, ...]:
        """The layers that a key names; negative numbers count back from this one."""
        section, index = self.section, len(self.earlier)
        if not (numbers := section.integers(key)):
            raise section.error(key, f"[{section.name}] needs `{key}=`, such as {key}=-1")
        for number in numbers:
            if not -index <= number < index:
                raise section.error(
                    key,
                    f"{key} names layer {number}, but only {index} layers come before this one: "
                    "count them from 0, or back from -1",
                )
        return tuple(number % index for number in numbers)

    def reference(self, key: str) -> int:
        first, *others = self.references(key)
        if others:
            raise self.section.error(key, f"{key} in [{self.section.name}] takes one layer only")
        return first

    def wiring(self, *sources: int) -> Wiring:
        """The fields of Layer, for one that reads these layers (by default the previous one)."""
        sources = sources or (self.previous,)
        return {
            "section": self.section,
            "index": len(self.earlier),
            "sources": sources,
            "inputs": tuple(
                self.net.shape if i == INPUT else self.earlier[i].shape for i in sources
            ),
            "training": LayerTraining.parse(self.section),
        }


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer's description. It holds no tensor; `model.module.Block` holds those."""

    draws_random_numbers: ClassVar[bool] = False
    # Keys that change only how Darknet trains, in ways that are not built. Inference ignores them.
    unsupported_in_training: ClassVar[tuple[str, ...]] = ()

    section: Section = field(compare=False, repr=False)
    index: int
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]
    training: LayerTraining
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.output_shape())

    @classmethod
    def parse(cls, parsing: ParseContext) -> Layer:
        return cls(**parsing.wiring())

    @property
    def is_plain(self) -> bool:
        """False if a rare option is on, which only `forward` follows: plans must then call it."""
        return True

    @property
    def follows_iteration(self) -> bool:
        """Whether `forward` in training reads `Context.iteration`, and so cannot be replayed."""
        return False

    @property
    def shares_weights_with(self) -> int | None:
        """The layer whose arrays this one uses, if it has none of its own."""
        return None

    def output_shape(self) -> Shape:
        """Raises an error that names the cfg line if the inputs do not suit the layer."""
        return self.inputs[0]

    def arrays(self) -> tuple[Array, ...]:
        """Return the layer's arrays, in the order of the .weights file."""
        return ()

    def constants(self) -> dict[str, Tensor]:
        """Tensors from the cfg, which follow the layer to its device."""
        return {}

    def flops(self) -> float:
        """Return the operations for one image, as Darknet counts them."""
        return 0

    def describe(self) -> str:
        """The layer's row of Darknet's table."""
        raise NotImplementedError

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward_deferred(self, block: LayerState, context: Context, *inputs: Value) -> Value:
        """`forward` in training, on values that may be deferred (see ops/deferred.py)."""
        from darknetpy.ops.deferred import materialize

        return self.forward(block, context, *map(materialize, inputs))

    def describe_change(self) -> str:
        cost = f" {self.flops() / 1e9:5.3f} BF" if self.flops() else ""
        return f"{self.inputs[0]} -> {self.shape}{cost}"


@dataclass(frozen=True, kw_only=True)
class Objective(Layer):
    """A layer with a cost. Training starts its backward pass from a delta at the layer's input."""

    def loss(
        self, block: LayerState, context: Context, x: Tensor, truths: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the delta (minus the gradient, shaped like `x`) and the sums behind the cost.

        The sums are padded by `pack_statistics`. Those of two parts of a mini-batch
        must add up to those of the whole.
        """
        raise NotImplementedError

    def cost(self, statistics: Tensor) -> Tensor:
        """The loss that Darknet shows, from sums along the last axis."""
        raise NotImplementedError

    def report(self, statistics: Tensor, images: int) -> str:
        """Darknet's console line about a mini-batch, if it has one."""
        return ""
