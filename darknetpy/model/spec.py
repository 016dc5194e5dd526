"""A whole cfg, checked and measured without allocating anything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats import limits
from darknetpy.formats.cfg import (
    HEAD_KEYS,
    Section,
    cfg_lines,
    overridden_sections,
    override,
    parse_cfg,
    value_of,
)
from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import Override
from darknetpy.formats.printable import excerpt, suggestion
from darknetpy.formats.section import without_warnings
from darknetpy.layers.base import INPUT, Layer, Objective, ParseContext
from darknetpy.layers.class_tree import Tree
from darknetpy.layers.cost import Cost
from darknetpy.layers.head import Head
from darknetpy.layers.net import UNSUPPORTED_IN_TRAINING, Net
from darknetpy.layers.softmax import Softmax
from darknetpy.layers.table import parse_layer, refuse_unsupported
from darknetpy.layers.training_keys import idle_net_keys, parse_past_training_faults
from darknetpy.layers.tree_region import TreeRegion
from darknetpy.paths import find_cfg

_ROUND_SIDE = 512  # a size that every usual stride divides


@dataclass(frozen=True)
class NetworkSpec:
    path: Path
    net_section: Section
    net: Net
    layers: tuple[Layer, ...]
    overrides: Mapping[str, Override] = field(default_factory=dict, compare=False)
    # Not cached properties, whose lock torch.compile cannot trace.
    heads: tuple[Head, ...] = field(init=False, repr=False)
    objectives: tuple[Objective, ...] = field(init=False, repr=False)
    outputs: tuple[int, ...] = field(init=False)  # layers: what each head reads, else the last

    def __post_init__(self) -> None:
        heads = tuple(layer for layer in self.layers if isinstance(layer, Head))
        objectives = tuple(layer for layer in self.layers if isinstance(layer, Objective))
        last = max((layer.index for layer in self.layers if not isinstance(layer, Cost)), default=0)
        outputs = tuple(head.sources[0] for head in heads) or (last,)
        vars(self).update(heads=heads, objectives=objectives, outputs=outputs)

    @property
    def tree(self) -> Tree | None:
        """The tree that the classes form, if any."""
        last = [layer for layer in self.layers if isinstance(layer, (Softmax, TreeRegion))][-1:]
        return last[0].tree if last else None

    @property
    def classes(self) -> int:
        """The number of a detector's classes, or the length of a classifier's output."""
        return self.heads[-1].classes if self.heads else self.layers[self.outputs[0]].shape.values

    @property
    def last_head(self) -> Head:
        """The head that decides classes, NMS and augmentation; an error if there is none."""
        if not self.heads:
            raise DarknetError(
                "this is no detector: it has no [yolo] or [region] layer. "
                "Use a detector's cfg, or the `classifier` commands",
                self.path,
            )
        return self.heads[-1]

    def stored_values(self) -> list[int]:
        """For each layer, its count of floats in a .weights file."""
        return [sum(array.values for array in layer.arrays()) for layer in self.layers]

    def refuse_untrainable(self) -> None:
        """Raise if a key of training is faulty, or asks for a way of training that is not built."""
        for _, fault, harmless in self._faults_set_aside():
            if not harmless:
                raise fault
        self.net_section.refuse(*UNSUPPORTED_IN_TRAINING)
        for layer in self.layers:
            layer.section.refuse(*layer.unsupported_in_training)

    def _faults_set_aside(self) -> Iterator[tuple[Section, DarknetError, bool]]:
        """Yield the faults in training's keys, each with whether training too can do without."""
        idle = idle_net_keys(self.net, bool(self.heads))
        for section in (self.net_section, *(layer.section for layer in self.layers)):
            for key, fault in section.set_aside.items():
                yield section, fault, section is self.net_section and key in idle

    def resized(self, width: int, height: int) -> NetworkSpec:
        """The same network on another input size; an error if its layers do not allow that."""
        shapes = {INPUT: self.net.shape._replace(width=width, height=height)}
        layers = []
        for layer in self.layers:
            layers.append(replace(layer, inputs=tuple(shapes[i] for i in layer.sources)))
            if layers[-1].arrays() != layer.arrays():
                raise layer.section.error(
                    None,
                    f"[{layer.section.name}] has weights for one input size only, so the network "
                    f"cannot run at {width}x{height}: keep its size, and set random=0",
                )
            shapes[layer.index] = _within_limits(layers[-1]).shape
        return replace(self, net=replace(self.net, shape=shapes[INPUT]), layers=tuple(layers))

    def table(self) -> Iterator[str]:
        """The lines of Darknet's layer table."""
        yield "   layer   filters  size/strd(dil)      input                output"
        for layer in self.layers:
            yield f"{layer.index:4d} {layer.describe()}"
        yield f"Total BFLOPS {sum(layer.flops() for layer in self.layers) / 1e9:5.3f} "


def read_spec(
    path: StrPath, overrides: Mapping[str, str] | None = None, training: bool = False
) -> NetworkSpec:
    """Read and check a cfg, in which `overrides` replaces keys.

    Without `training`, a fault in a key that only training reads is a warning.
    """
    path = find_cfg(path)
    return parse_spec(cfg_lines(path), path, overrides, training)


def parse_spec(
    lines: Sequence[str],
    path: StrPath,
    overrides: Mapping[str, str] | None = None,
    training: bool = False,
) -> NetworkSpec:
    """Check a cfg's lines as `read_spec` does. `path` names them in messages."""
    first, *sections = in_file = parse_cfg(lines, path)
    given = {key.strip().lower(): value for key, value in (overrides or {}).items()}
    replaced = {key: Override(str(value), value_of(in_file, key)) for key, value in given.items()}
    override(in_file, overrides or {})
    for section in sections:  # first, since such a cfg's [net] has faults that follow from it
        refuse_unsupported(section)
    net = parse_past_training_faults(first, lambda: _parse_net(first))
    _refuse_unknown(given, in_file, [first])
    first.warn_unread()
    if not 0 < len(sections) <= limits.MAX_LAYERS:
        raise first.error(
            None, f"a cfg needs 1 to {limits.MAX_LAYERS} layers after [net], not {len(sections)}"
        )
    layers: list[Layer] = []
    try:
        layers.extend(_parse_layers(net, sections))
    except DarknetError as fault:
        raise _size_at_fault(first, net, sections[: len(layers) + 1]) or fault from None
    spec = NetworkSpec(Path(path), first, net, _spread_freezing(layers), replaced)
    _refuse_unknown(given, in_file, sections)
    _check_classes_agree(spec.heads)
    if training:
        spec.refuse_untrainable()
    for section, aside, harmless in spec._faults_set_aside():
        effect = "It changes nothing here" if harmless else "Only training needs this key"
        section.warn_once(f"{str(aside).rstrip('.')}. {effect}.")
    return spec


def _refuse_unknown(keys: Iterable[str], cfg: list[Section], parsed: list[Section]) -> None:
    """Raise if an override was meant for sections among `parsed`, and none of them read it."""
    for key in keys:
        changed = overridden_sections(cfg, key)
        if changed[0] in parsed and not any(key in section.known_keys() for section in changed):
            hint = suggestion(key, {*changed[0].known_keys(), *HEAD_KEYS} - {key})
            raise DarknetError(
                f"-set cannot change '{excerpt(key)}' in this network: it takes keys of [net], "
                f"and those of the heads that change no layer's shape.{hint}"
            )


def _parse_net(section: Section) -> Net:
    section.accept(*UNSUPPORTED_IN_TRAINING)
    section.refuse("time_steps", neutral=1)
    return Net.parse(section)


def _parse_layers(net: Net, sections: list[Section]) -> Iterator[Layer]:
    layers: list[Layer] = []
    stored = 0
    for section in sections:
        layers.append(_within_limits(parse_layer(ParseContext(section, net, layers))))
        stored += sum(array.values for array in layers[-1].arrays())
        if stored > limits.MAX_PARAMETERS:
            raise section.error(
                "filters",
                f"with this layer the network has {stored:,} parameters, over the limit of "
                f"{limits.MAX_PARAMETERS:,}: lower its filters or size",
            )
        yield layers[-1]


def _size_at_fault(first: Section, net: Net, sections: list[Section]) -> DarknetError | None:
    """Return an error that names working sizes, if the last section would fit at one nearby."""

    def layers_at(width: int, height: int) -> list[Layer]:
        resized = replace(net, shape=net.shape._replace(width=width, height=height))
        with without_warnings(), suppress(DarknetError):
            return list(_parse_layers(resized, sections))
        return []

    widths = [layer.shape.width for layer in layers_at(_ROUND_SIDE, _ROUND_SIDE)]
    stride = max([_ROUND_SIDE // width for width in widths if 1 < width <= _ROUND_SIDE], default=1)
    sides = {"width": net.shape.width, "height": net.shape.height}
    lower = {key: max(side // stride, 1) * stride for key, side in sides.items()}
    upper = {key: -(-side // stride) * stride for key, side in sides.items()}
    working = [size for size in (lower, upper) if size != sides and layers_at(**size)]
    if not working:
        return None
    odd = [key for key, side in sides.items() if side % stride]
    choices = [" or ".join(dict.fromkeys(str(size[key]) for size in working)) for key in odd]
    return first.error(
        odd[0],
        f"at {sides['width']}x{sides['height']} the [{sections[-1].name}] on line "
        f"{sections[-1].line} does not fit the layers before it. Use multiples of this network's "
        f"stride of {stride}: {', and '.join(map('{}={}'.format, odd, choices))}",
    )


def _within_limits(layer: Layer) -> Layer:
    values = max(shape.values for shape in (layer.shape, *layer.inputs))
    if values > limits.MAX_TENSOR_VALUES:
        raise layer.section.error(
            None,
            f"this layer needs {values:,} values for one image, over the limit of "
            f"{limits.MAX_TENSOR_VALUES:,}: lower its filters, or the width and height",
        )
    return layer


def _spread_freezing(layers: list[Layer]) -> tuple[Layer, ...]:
    """`stopbackward=1` reaches the layers before its own; `train_only_bn` includes its own."""
    frozen = max((layer.index for layer in layers if layer.training.stopbackward == 1), default=0)
    fixed = max((layer.index for layer in layers if layer.training.train_only_bn), default=-1)
    return tuple(
        replace(
            layer, training=replace(layer.training, frozen=i < frozen, train_only_bn=i <= fixed)
        )
        for i, layer in enumerate(layers)
    )


def _check_classes_agree(heads: tuple[Head, ...]) -> None:
    for head in heads[:-1]:
        if head.classes != heads[-1].classes:
            raise head.section.error(
                "classes",
                f"classes={head.classes} differs from classes={heads[-1].classes} on line "
                f"{heads[-1].section.line_of('classes')}: set classes, and the filters before "
                "it, alike in every head",
            )
