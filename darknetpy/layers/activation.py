"""[activation] and [empty]"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknetpy.formats.cfg import Section
from darknetpy.formats.printable import excerpt
from darknetpy.layers.base import (
    ACTIVATIONS,
    Layer,
    LayerState,
    ParseContext,
)

if TYPE_CHECKING:
    from torch import Tensor

    from darknetpy.layers.context import Context

# Other libraries' names, without underscores: for Darknet's functions, and for ones that it lacks.
_SAME = {
    "silu": "swish", "sigmoid": "logistic", "identity": "linear", "hardtanh": "hardtan",
}  # fmt: skip
_OTHER = re.compile(r"[cfprs]relu|celu|h(ard)?(swish|sigmoid)|soft(plus|sign|max)")
_AS_RELU = "Darknet runs such a name as relu, so write relu for weights that it trained."


def translate_activation(section: Section) -> None:
    """Put Darknet's name in place of another library's, or refuse one that only looks like one."""
    written = section.text("activation") or ""
    name = re.sub("[-_ ]", "", written).lower()
    if same := _SAME.get(name):
        section.warn("activation", f"{name} read as {same}, the same function. {_AS_RELU}")
        section.respell("activation", same)
    elif name in ("leakyrelu", "lrelu"):
        remedy = "Write leaky for a slope of 0.1, or relie for 0.01."
        raise section.error("activation", f"unknown activation '{name}'. {remedy} {_AS_RELU}")
    elif _OTHER.fullmatch(name):
        message = f"unknown activation '{excerpt(written)}': no built-in one is that function."
        raise section.error("activation", f"{message} {_AS_RELU}")


@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    activation: str

    @classmethod
    def parse(cls, parsing: ParseContext) -> Activation:
        activation = parsing.section.word("activation", "linear", ACTIVATIONS)
        return cls(**parsing.wiring(), activation=activation)

    def describe(self) -> str:
        return f"Activation Layer: {self.shape.values} inputs"

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        from darknetpy.ops.activations import activate

        return activate(inputs[0], self.activation)


@dataclass(frozen=True, kw_only=True)
class Empty(Layer):
    def describe(self) -> str:
        return "empty "

    def forward(self, block: LayerState, context: Context, *inputs: Tensor) -> Tensor:
        return inputs[0]
