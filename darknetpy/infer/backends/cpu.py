"""The CPU's back end: a run of nodes that csrc/cpu/plan can do becomes one native call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from darknetpy.infer.backends.cpu_memory import BufferView, ChannelSlot, concat_parts, lay_out, nest
from darknetpy.infer.backends.cpu_pools import PooledConvolution, fuse_pools
from darknetpy.infer.backends.stages import Call, Stage, Timing
from darknetpy.infer.graph import FLOAT32, Add, Concat, Convolution, Graph, MaxPool, Node, Upsample
from darknetpy.infer.quantise import Int8Convolution, store_as_bytes
from darknetpy.layers.base import INPUT, Shape
from darknetpy.machine import compute_threads
from darknetpy.ops.host import Floats
from darknetpy.ops.support import FUSED_ACTIVATIONS, Geometry, has_native_kernel, tuned_library

_SIZES_KEPT = 4  # each input size has its own program and arena
_ALL = slice(None)

Pointwise = Callable[[Floats], Floats]


class CpuBackend:
    """Compiles nodes to native stages on NumPy arrays. Without tuned kernels it supports none.

    It serves one model, whose weights it packs once for all the graphs that it compiles.
    """

    def __init__(self) -> None:
        self.library = tuned_library()
        self.has_int8 = bool(self.library and self.library.int8_kernels())
        self._packed: dict[tuple[int, bool, range], object] = {}

    def supports(self, node: Node) -> bool:
        if not self.library or node.type != FLOAT32:
            return False
        if isinstance(node, Int8Convolution) and not self.has_int8:
            return False
        if isinstance(node, Convolution):
            layer = node.layer
            geometry = Geometry(layer.stride, layer.padding, layer.dilation, layer.groups)
            return has_native_kernel(layer.weight_shape, geometry)
        if isinstance(node, MaxPool):
            return node.padding <= 2 * (node.size - 1)  # else a window may hold no pixel
        return isinstance(node, Add | Concat | Upsample)

    def compile(self, graph: Graph) -> list[Stage]:
        assert self.library
        graph = fuse_pools(graph)
        filters = {n.result: self._pack(n) for n in graph.nodes if isinstance(n, Convolution)}
        run = NativeStage(self.library, store_as_bytes(graph), filters)
        return [Stage(run.sources, run.results, run)]

    def pointwise(self, node: Convolution, filters: slice = _ALL) -> Pointwise:
        """Some filters of a 1x1 convolution, as a function of (pixels, channels)."""
        library, packed = self.library, self._pack(node, filters)
        assert library
        count = len(range(node.layer.filters)[filters])

        def convolve(x: Floats) -> Floats:
            arrays = [np.ascontiguousarray(x)[None], np.empty((1, len(x), count), np.float32)]
            source, result = (
                BufferView(number, 0, array.shape[2], 1, len(x), array.shape[2])
                for number, array in enumerate(arrays)
            )
            program = library.Program(0, [array.size for array in arrays])
            _add_convolution(program, node, packed, [source], result, reads_floats=True)
            program.run(arrays, compute_threads(), False)
            return arrays[1][0]

        return convolve

    def _pack(self, node: Convolution, filters: slice = _ALL) -> object:
        """The weights as csrc/cpu/plan reads them."""
        assert self.library
        key = (
            node.layer.index,
            isinstance(node, Int8Convolution),
            range(node.layer.filters)[filters],
        )
        if key not in self._packed:
            if isinstance(node, Int8Convolution):
                self._packed[key] = self.library.Int8Filters(*(a[filters] for a in node.integers))
            else:
                arrays = (np.asarray(array[filters], np.float32) for array in node.folded())
                self._packed[key] = self.library.Filters(*arrays, compute_threads())
        return self._packed[key]


class Program(Protocol):
    """CheckedProgram in csrc/bind/plan.cpp."""

    convolve: Callable[..., None]
    convolve_and_pool: Callable[..., None]
    convolve_int8: Callable[..., None]
    pool: Callable[..., None]
    upsample: Callable[..., None]
    add: Callable[..., None]

    def run(self, arrays: list[Floats], threads: int, timed: bool) -> list[tuple[str, float]]: ...


class _Compiled(NamedTuple):
    program: Program
    layers: list[int]  # of each step
    made: list[Shape]  # of the tensors that it fills


class NativeStage:
    def __init__(self, library: ModuleType, graph: Graph, filters: Mapping[int, object]) -> None:
        nodes = graph.nodes
        own = {node.result for node in nodes}
        self.sources = tuple(sorted({i for node in nodes for i in node.sources} - own))
        self.results = graph.outputs
        self._places = nest(nodes, self.sources)
        holders = [self._places[value].holder for value in self.results]
        self._tensors = tuple(dict.fromkeys([*self.sources, *holders]))
        self._channels = {node.result: node.layer.shape.channels for node in nodes}
        self._reads_planes = self.sources == (INPUT,) and all(
            _reads_planes(node) for node in nodes if INPUT in node.sources
        )
        compiler = _Compiler(library, graph, filters, self._places, self._tensors)
        self._compile = functools.lru_cache(_SIZES_KEPT)(compiler.compile)

    def __call__(self, call: Call, *inputs: Floats) -> list[Floats]:
        timings = call.timings
        arrays = [np.asarray(x, np.float32) for x in inputs]
        images, channels = arrays[0].shape[:2]
        planar = self._reads_planes and arrays[0].flags.c_contiguous and channels > 1
        program, layers, shapes = self._compile(*call.context.input_size, planar)
        if not planar:
            arrays = [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for x in arrays]
        for channels, height, width in shapes[len(inputs) :]:
            arrays.append(np.empty((images, height, width, channels), np.float32))
        steps = program.run(arrays, compute_threads(), timings is not None)
        if timings is not None:
            timings += [Timing(layer, *step) for layer, step in zip(layers, steps, strict=True)]
        results = []
        for value in self.results:
            holder, first = self._places[value]
            whole = arrays[self._tensors.index(holder)].transpose(0, 3, 1, 2)
            results.append(whole[:, first : first + self._channels[value]])
        return results


def _reads_planes(node: Node) -> bool:
    """A dense convolution copies the rows that it reads anyway, so it takes NCHW as it is."""
    if not isinstance(node, Convolution) or node.layer.groups != 1 or len(node.sources) > 1:
        return False
    if isinstance(node, PooledConvolution):
        return False
    return not isinstance(node, Int8Convolution) or node.layer.weight_shape[1] <= 4


class _Compiler:
    """Makes a program of the packed weights for any input size."""

    def __init__(
        self,
        library: ModuleType,
        graph: Graph,
        filters: Mapping[int, object],
        places: dict[int, ChannelSlot],
        tensors: Sequence[int],
    ) -> None:
        self.library, self.spec, self.nodes = library, graph.spec, graph.nodes
        self.places, self.tensors = places, tensors
        self.filters, self.types = filters, graph.types()

    def compile(self, width: int, height: int, planar: bool) -> _Compiled:
        spec = self.spec.resized(width, height)
        shapes = {INPUT: spec.net.shape} | {layer.index: layer.shape for layer in spec.layers}
        shapes |= {node.result: node.shape_in(spec) for node in self.nodes}
        views, arena = lay_out(self.nodes, self.places, shapes, self.tensors)
        if planar:
            views[INPUT] = views[INPUT]._replace(pixel=1, channel=height * width)
        program = self.library.Program(arena, [shapes[value].values for value in self.tensors])
        layers: list[int] = []
        for node in self.nodes:
            self._add_steps(program, node, views)
            layers += [node.layer.index] * (len(program) - len(layers))
        return _Compiled(program, layers, [shapes[value] for value in self.tensors])

    def _add_steps(self, program: Program, node: Node, views: dict[int, BufferView]) -> None:
        x, *others = (views[source] for source in node.sources)
        out, in_bytes = views[node.result], node.type != FLOAT32
        if isinstance(node, Convolution):
            reads_floats = self.types.get(node.sources[0], FLOAT32) == FLOAT32
            filters = self.filters[node.result]
            _add_convolution(program, node, filters, [x, *others], out, reads_floats)
        elif isinstance(node, MaxPool):
            axes = [(node.size, stride, node.padding // 2, 1) for stride in node.stride]
            program.pool(x, out, *axes, in_bytes)
        elif isinstance(node, Upsample):
            program.upsample(x, out, node.side, in_bytes)
        elif isinstance(node, Add):
            program.add(x, out, others[0], FUSED_ACTIVATIONS.index(node.activation))
        elif isinstance(node, Concat):
            for source, part, first in concat_parts(node):
                piece = views[source].narrow(part.start, len(part))
                if piece != (target := out.narrow(first, len(part))):
                    program.upsample(piece, target, 1, in_bytes)


def _add_convolution(
    program: Program,
    node: Convolution,
    filters: object,
    sources: Sequence[BufferView],
    result: BufferView,
    reads_floats: bool,
) -> None:
    layer = node.layer
    axes = [(layer.size, stride, layer.padding, layer.dilation) for stride in layer.stride]
    activations = [FUSED_ACTIVATIONS.index(name) for name in (layer.activation, node.after)]
    residual = sources[1] if len(sources) > 1 else None
    operands = sources[0], result, *axes, filters, residual, *activations
    if isinstance(node, PooledConvolution):
        program.convolve_and_pool(*sources, result, filters, activations[0])
    elif isinstance(node, Int8Convolution):
        result_levels = None if node.type == FLOAT32 else node.type[1:]
        program.convolve_int8(*operands, node.levels[1:], reads_floats, result_levels)
    else:
        program.convolve(*operands)
