"""An ncnn network under construction, and its .param and .bin files."""

from __future__ import annotations

import itertools
import math
import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy.exporters.onnx_graph import Unexportable

Shape = tuple[int, ...]

MOST_AXES = 4  # of a blob, which has no batch axis

_MAGIC = 7767517  # the first line of a .param file
_FLOAT16_TAG, _FLOAT32_TAG = 0x01306B47, 0  # before a kernel in the .bin file
_ARRAY_KEYS = -23300  # the key of an array is this, less its number
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")


class Blob(NamedTuple):
    """An ONNX value. Reshaping only changes `shape`; a layer is added when one needs the data."""

    name: str
    shape: Shape  # in ONNX, for a batch of one
    stored: Shape  # in ncnn


@dataclass
class NcnnLayer:
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[int, Any] = field(default_factory=dict)  # by ncnn's numbers for them
    weights: bytes = b""

    def line(self) -> str:
        blobs = [len(self.inputs), len(self.outputs), *self.inputs, *self.outputs]
        settings = [
            f"{_ARRAY_KEYS - key}={','.join(map(_number, [len(value), *value]))}"
            if isinstance(value, list)
            else f"{key}={_number(value)}"
            for key, value in sorted(self.settings.items())
        ]
        return " ".join([f"{self.kind:20s}", self.outputs[0], *map(str, blobs), *settings])


class NcnnBuilder:
    def __init__(self, half: bool) -> None:
        self.half = half
        self.scope = ""  # starts the names of new layers
        self.makers: dict[str, NcnnLayer] = {}  # by output, in order

    def add(
        self, kind: str, inputs: list[str], settings: dict[int, Any] | None = None,
        weights: bytes = b"", name: str = "",
    ) -> str:  # fmt: skip
        """Add a layer and return the name of its output."""
        name = name or f"{self.scope}_{len(self.makers)}"
        self.makers[name] = NcnnLayer(kind, inputs, [name], settings or {}, weights)
        return name

    def stored_as(self, x: Blob | NDArray[Any], shape: Shape) -> str:
        """Return the name of a blob that holds this value or constant in that shape."""
        if len(shape) > MOST_AXES:
            raise Unexportable(f"a tensor of {len(shape)} axes, where ncnn has {MOST_AXES}")
        if isinstance(x, np.ndarray):
            return self.add("MemoryData", [], sizes(shape), x.astype("<f4").tobytes())
        return x.name if x.stored == shape else self.add("Reshape", [x.name], sizes(shape))

    def kernel(self, weight: NDArray[Any], bias: NDArray[Any] | None) -> bytes:
        """Return a layer's part of the .bin file."""
        if self.half and (largest := abs(weight).max()) > np.finfo(np.float16).max:
            raise Unexportable(f"values of {largest:.3g}, too large for float16")
        tag, kind = (_FLOAT16_TAG, "<f2") if self.half else (_FLOAT32_TAG, "<f4")
        values = weight.astype(kind).tobytes()
        biases = b"" if bias is None else bias.astype("<f4").tobytes()
        return struct.pack("<I", tag) + values + bytes(-len(values) % 4) + biases

    def files(self, outputs: Mapping[str, Blob]) -> tuple[bytes, bytes]:
        """Return the contents of the .param file and of the .bin file."""
        for name, blob in outputs.items():
            self.add("Reshape", [blob.name], sizes(blob.shape[1:]), name=name)
        needed, layers = {"images", *outputs}, []
        for name, layer in reversed(self.makers.items()):
            if name in needed:
                needed.update(layer.inputs)
                layers.append(layer)
        layers = _with_splits(_fuse_activations(layers[::-1]))
        counts = f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"
        lines = [str(_MAGIC), counts, *(layer.line() for layer in layers), ""]
        return "\n".join(lines).encode(), b"".join(layer.weights for layer in layers)


def sizes(shape: Shape) -> dict[int, int]:
    """Return the settings that give a shape to Input, MemoryData or Reshape."""
    keys = (0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2)  # width, height, depth, channels
    return dict(zip(keys, reversed(shape), strict=False))


def around_axis(shape: Shape, axis: int) -> tuple[Shape, int]:
    """Return the shape in which to store a value for work along an axis, and that axis in it."""
    axis %= len(shape)
    if shape[0] == 1 and axis and len(shape) <= MOST_AXES + 1:
        return shape[1:], axis - 1
    return (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 1


def _readers(layers: list[NcnnLayer]) -> Counter[str]:
    return Counter(name for layer in layers for name in layer.inputs)


def _fuse_activations(layers: list[NcnnLayer]) -> list[NcnnLayer]:
    """Move each activation into the convolution before it, as ncnn's own optimiser does."""
    readers, kept = _readers(layers), dict[str, NcnnLayer]()
    for layer in layers:
        before = kept.get(layer.inputs[0]) if layer.inputs else None
        fused = _as_setting(layer)
        plain = before and before.kind in _CONVOLUTIONS and 9 not in before.settings
        if before and plain and fused and readers[layer.inputs[0]] == 1:
            before.settings.update(fused)
            before.outputs, layer = layer.outputs, kept.pop(layer.inputs[0])
        kept[layer.outputs[0]] = layer
    return list(kept.values())


def _as_setting(layer: NcnnLayer) -> dict[int, Any] | None:
    """Return a convolution's settings for this activation, or None for any other layer."""
    numbers = list(layer.settings.values())
    kind = {"ReLU": 2 if numbers else 1, "Clip": 3, "Sigmoid": 4, "Mish": 5}.get(layer.kind)
    return {9: kind, **({10: numbers} if numbers else {})} if kind else None


def _with_splits(layers: list[NcnnLayer]) -> list[NcnnLayer]:
    """In ncnn a blob has one reader, so each of several reads its own output of a Split."""
    readers, result = _readers(layers), []
    copies = {name: itertools.count() for name, count in readers.items() if count > 1}
    for layer in layers:
        layer.inputs = [f"{x}.{next(copies[x])}" if x in copies else x for x in layer.inputs]
        result.append(layer)
        if (name := layer.outputs[0]) in copies:
            result.append(NcnnLayer("Split", [name], [f"{name}.{i}" for i in range(readers[name])]))
    return result


def _number(value: float) -> str:
    """ncnn knows a float by its point, and reads 15 characters of it at most."""
    return f"{np.clip(value, -3e38, 3e38):.8e}" if isinstance(value, float) else str(int(value))
