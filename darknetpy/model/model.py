"""A network with its weights as NumPy arrays: all that inference needs, without torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from darknetpy.formats.calibration import Ranges
from darknetpy.model.devices import CPU, Device
from darknetpy.model.spec import NetworkSpec

Arrays = Mapping[str, NDArray[Any]]  # one layer's, under the names of `Layer.arrays`


@dataclass(frozen=True, eq=False)
class Model:
    """`loading.load_model` reads one from files, and `Network.snapshot` copies a live network."""

    spec: NetworkSpec
    arrays: tuple[Arrays, ...] = field(repr=False)  # by layer, in host memory on any device
    seen: int = 0
    device: Device = CPU  # where it is to run
    precision: str = "fp32"  # as asked for; `ops.runtime.precision` settles it
    weights_path: Path | None = None  # if the arrays are a file's
    ranges: Ranges | None = None  # its calibration, which int8 needs

    def snapshot(self) -> Model:
        """The model itself, since it never changes."""
        return self

    def stored_arrays(self) -> list[NDArray[Any]]:
        """Return the arrays, flat, in the order of a .weights file."""
        pairs = zip(self.spec.layers, self.arrays, strict=True)
        return [own[array.name].ravel() for layer, own in pairs for array in layer.arrays()]


class ModelSource(Protocol):
    """A Model or a Network."""

    def snapshot(self) -> Model: ...
