"""A network with its weights as NumPy arrays: all that inference needs, without torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from darknetpy.errors import DarknetError
from darknetpy.formats.calibration import Calibration
from darknetpy.model.devices import CPU, Device
from darknetpy.model.spec import NetworkSpec

Arrays = Mapping[str, NDArray[np.float32]]  # one layer's, under the names of `Layer.arrays`


@dataclass(frozen=True, eq=False)
class Model:
    """`loading.load_model` reads one from files, and `Network.to_model` copies a live network."""

    spec: NetworkSpec
    arrays: tuple[Arrays, ...] = field(repr=False)  # by layer, in host memory on any device
    seen: int = 0
    device: Device = CPU  # where it is to run
    precision: str = "fp32"  # as asked for; `ops.runtime.precision` settles it
    weights_path: Path | None = None  # if the arrays are a file's
    calibration: Calibration | None = None  # which int8 needs
    names: tuple[str, ...] | None = None  # in the order of the network's classes
    best_thresh: float | None = None  # the threshold of the highest F1 when it was last scored
    tile_scales: tuple[float, ...] = ()  # at which it looks in tiles, if it was trained on tiles

    @property
    def class_names(self) -> list[str]:
        """The names, or else the classes' numbers."""
        return list(self.names or map(str, range(self.spec.classes)))

    @property
    def tiles_advice(self) -> str:
        """For a program that runs a model which was trained on tiles, and cuts none itself."""
        _, height, width = self.spec.net.shape
        scales = " and ".join(f"{scale:g}" for scale in self.tile_scales)
        return (
            f"This model was trained on tiles, and misses small objects in whole pictures. Give it "
            f"crops of {width}x{height} from the picture at scale {scales}."
        )

    def threshold(self, asked: float | Literal["best"]) -> float:
        """Return the threshold asked for, where "best" is the one in the model's record."""
        if asked != "best":
            return asked
        if self.best_thresh is None:
            raise DarknetError(
                "no best threshold is recorded, since training did not score these weights. "
                "Give a number: `detector map` prints the best.",
                self.weights_path,
            )
        return self.best_thresh

    def stored_arrays(self) -> list[NDArray[np.float32]]:
        """Return the arrays, flat, in the order of a .weights file."""
        pairs = zip(self.spec.layers, self.arrays, strict=True)
        return [own[array.name].ravel() for layer, own in pairs for array in layer.arrays()]
