"""`partial`, `average`, `ops` and `speed`"""

from __future__ import annotations

import sys

from darknetpy.cli.networks import start_model
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import UsageError
from darknetpy.formats.printable import printable
from darknetpy.infer.timing import forward_seconds
from darknetpy.layers.base import Layer
from darknetpy.layers.connected import Connected
from darknetpy.layers.convolutional import Convolutional
from darknetpy.model.loading import load_model, load_spec
from darknetpy.values import integer


def partial(arguments: Arguments) -> None:
    layers, weights = _count(arguments, "layers"), arguments.get("weights", arguments["cfg"])
    spec = load_spec(arguments["cfg"], arguments.get("weights"), arguments.overrides)
    from darknetpy.model.surgery import write_partial

    write_partial(spec, weights, arguments["output"], layers)
    print(f"Saving weights to {printable(arguments['output'])}", file=sys.stderr)


def average(arguments: Arguments) -> None:
    spec = load_spec(arguments["cfg"], overrides=arguments.overrides)
    if len(arguments["weights"]) < 2:  # most likely the output was left out, and would be lost
        raise UsageError("`average` needs a file for the result, then two weights files or more")
    from darknetpy.model.surgery import write_average

    write_average(spec, arguments["weights"], arguments["output"])
    print(f"Saving weights to {printable(arguments['output'])}", file=sys.stderr)


def ops(arguments: Arguments) -> None:
    spec = load_spec(arguments["cfg"], overrides=arguments.overrides)
    print(*spec.table(), sep="\n", file=sys.stderr)
    counts = [_operations(layer) for layer in spec.layers]
    darknets = sum(count * groups for count, groups in counts)
    print(f"Floating Point Operations: {darknets}")
    print(f"Floating Point Operations: {darknets / 1e9:.2f} Bn")
    if (true := sum(count for count, _ in counts)) != darknets:
        print(f"That is Darknet's count, which ignores groups. With them: {true / 1e9:.2f} Bn")


def _operations(layer: Layer) -> tuple[int, int]:
    """Two for each product of a weight and an input, and the layer's groups."""
    if isinstance(layer, Convolutional):
        return int(layer.flops() * (32 if layer.xnor else 1)), layer.groups
    return 2 * layer.inputs[0].values * layer.shape.values * isinstance(layer, Connected), 1


def speed(arguments: Arguments) -> None:
    runs = _count(arguments, "runs") if arguments.get("runs", "0") != "0" else 1000
    source, weights = arguments["cfg"], arguments.get("weights")
    model = load_model(source, weights, overrides=arguments.overrides, untrained_ok=True)
    model = start_model(arguments, model)
    seconds = forward_seconds(model, runs)
    print(f"\n{runs} evals, {seconds:f} Seconds")
    print(f"Speed: {seconds / runs:f} sec/eval\nSpeed: {runs / seconds:f} Hz")


def _count(arguments: Arguments, name: str) -> int:
    try:
        return integer(1)(arguments[name])
    except ValueError as error:
        raise UsageError(f"`{name}` must be {error}, not `{arguments[name]}`") from None
