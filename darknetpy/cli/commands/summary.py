"""`summary`: a network's layers and sizes, without importing torch."""

from __future__ import annotations

import logging

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import DarknetError
from darknetpy.formats.weights import weights_chunks
from darknetpy.model.loading import load_spec
from darknetpy.model.memory import training_bytes
from darknetpy.model.spec import NetworkSpec

logger = logging.getLogger(__name__)


def summary(arguments: Arguments) -> None:
    spec = load_spec(arguments["cfg"], overrides=arguments.overrides)
    arrays = [array for layer in spec.layers for array in layer.arrays()]
    parameters = sum(array.values for array in arrays if array.role != "statistic")
    size = len(b"".join(weights_chunks(0, ()))) + 4 * sum(spec.stored_values())
    largest = _at_largest_size(spec)
    net = largest.net
    print(*spec.table(), sep="\n")
    print(f"Parameters: {parameters:,}")
    print(f"Weights file: {size:,} bytes ({size / 2**20:,.1f} MiB)")
    print(
        f"Training memory: about {training_bytes(largest) / 2**20:,.0f} MiB of float32 tensors, "
        f"for batch={net.batch} and subdivisions={net.subdivisions} at "
        f"{net.shape.width}x{net.shape.height}"
        + ("" if largest is spec else ", the largest size that `random` draws")
    )


def _at_largest_size(spec: NetworkSpec) -> NetworkSpec:
    if not spec.heads or not (factor := spec.last_head.size_factor):
        return spec
    try:
        return spec.resized(*spec.net.scaled_size(max(factor, 1 / factor)))
    except DarknetError as error:
        logger.warning("Training with `random` will fail: %s", error)
        return spec
