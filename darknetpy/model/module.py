"""A Darknet network as a torch module, with a block for each layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from darknetpy.formats.weights import Weights, write_weights
from darknetpy.layers.base import INPUT, Layer
from darknetpy.layers.context import Context
from darknetpy.layers.head import Head
from darknetpy.layers.yolo import Yolo
from darknetpy.model.devices import Device
from darknetpy.model.model import Arrays, Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.weights import split_weights
from darknetpy.ops.deferred import Value, materialize
from darknetpy.ops.heads.aligned import aligned_loss, rate_candidates

_OUTSIDE_A_NETWORK = Context()


class Block(nn.Module):
    """Holds a layer's arrays, uninitialised at first, under their names."""

    shares_weights_with: Block | None

    if TYPE_CHECKING:  # arrays and constants are attributes

        def __getattr__(self, name: str) -> Tensor: ...

    def __init__(self, spec: Layer, shares_weights_with: Block | None = None) -> None:
        super().__init__()
        self.spec = spec
        # Not registered as a child module, so that its arrays are stored once.
        object.__setattr__(self, "shares_weights_with", shares_weights_with)
        for array in spec.arrays():
            # Channels last like the activations, so that no convolution has to reorder them.
            layout = torch.channels_last if len(array.shape) == 4 else torch.contiguous_format
            tensor = torch.empty(array.shape, dtype=torch.float32, memory_format=layout)
            if array.role == "statistic":
                self.register_buffer(array.name, tensor)
            else:
                self.register_parameter(array.name, nn.Parameter(tensor, not spec.training.frozen))
        for name, tensor in spec.constants().items():
            self.register_buffer(name, tensor, persistent=False)

    def stored(self) -> list[Tensor]:
        """The arrays in the order of the .weights file."""
        return [getattr(self, array.name) for array in self.spec.arrays()]

    @torch.no_grad()
    def initialise(self, generator: torch.Generator | None = None) -> None:
        for array, tensor in zip(self.spec.arrays(), self.stored(), strict=True):
            low, high = array.initial
            tensor.copy_(torch.rand(array.shape, generator=generator) * (high - low) + low)

    @torch.no_grad()
    def load(self, arrays: Mapping[str, NDArray[np.float32]]) -> None:
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.tensor(values))

    def forward(self, *inputs: Tensor, context: Context = _OUTSIDE_A_NETWORK) -> Tensor:
        return self.spec.forward(self, context, *inputs)

    @property
    def has_hooks(self) -> bool:
        """Whether a user's hook expects this module to be called, with tensors."""
        forward = self._forward_pre_hooks or self._forward_hooks
        return bool(forward or self._backward_pre_hooks or self._backward_hooks)

    def extra_repr(self) -> str:
        return " ".join(self.spec.describe().split())


class HeadLoss(NamedTuple):
    """A head's loss on a mini-batch, as Darknet's delta and the sums behind the printed cost."""

    x: Tensor  # its input
    delta: Tensor  # minus the gradient for that input
    statistics: Tensor


class NetworkModule(nn.Module):
    """Maps NCHW images, RGB from 0 to 1, to each detection head's input or a classifier's output.

    The public class in api/network.py adds `for_inference`, which needs the planner.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        weights: Weights | Model | None = None,
        *,
        backbone: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        """With `backbone`, the weights may end at a layer; the rest is initialised."""
        super().__init__()
        self.spec = spec
        self.inference_precision = "fp32"  # on a GPU, `for_inference` also has tf32, bf16 and fp16
        self.seen = weights.seen if weights else 0
        self.aligned_loss = False  # whether [yolo] heads have the fast recipe's loss
        self._recorded = Model(spec, ())  # the names and settings that came with the weights
        stored: Sequence[Arrays] = ()
        if isinstance(weights, Model):
            stored = weights.arrays
            self._recorded = replace(weights, arrays=())
        elif weights:
            stored = split_weights(spec, weights, backbone)
        self.loaded_layers = len(stored)
        blocks: list[Block] = []
        for layer in spec.layers:
            arrays = stored[layer.index] if layer.index < len(stored) else {}
            owner = layer.shares_weights_with
            blocks.append(Block(layer, None if owner is None else blocks[owner]))
            if len(arrays) < len(layer.arrays()):
                blocks[-1].initialise(generator)
            blocks[-1].load(arrays)
        self.layers = nn.ModuleList(blocks)
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)
        self._last_reader = {i: layer.index for layer in spec.layers for i in layer.sources}

    @property
    def blocks(self) -> list[Block]:
        return cast("list[Block]", list(self.layers))

    @property
    def device(self) -> torch.device:
        return cast(Tensor, self._device_marker).device

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.run(images, self.spec.outputs, self._context())

    def loss(self, images: Tensor, truths: Tensor) -> Tensor:
        """Darknet's loss per image, whose `backward()` gives Darknet's gradient per image.

        For a detector, `truths` is (images, boxes, 5): centre x, centre y, width, height as
        fractions, then the class, padded with zero rows.
        """
        head_losses = self.head_losses(images, truths, self._context())
        costs = [
            objective.cost(head_loss.statistics)
            for objective, head_loss in zip(self.spec.objectives, head_losses, strict=True)
        ]
        # The deltas are not the cost's derivative, so the value and the slope are joined by hand.
        slope = torch.stack(
            [-(head_loss.x * head_loss.delta).sum() for head_loss in head_losses]
        ).sum()
        return (torch.stack(costs).mean() + (slope - slope.detach())) / len(images)

    def to_model(self, copy: bool = True) -> Model:
        """Return the weights as they are now, with all else that inference needs.

        Without `copy` the model shares the live weights where they lie, so on a GPU its arrays
        are tensors. It is then only good for compiling a plan before the weights next change.
        """
        take = _copy_to_host if copy else _shared
        arrays = tuple(
            {array.name: take(getattr(block, array.name)) for array in block.spec.arrays()}
            for block in self.blocks
        )
        device = Device(self.device.type, self.device.index)
        model = Model(self.spec, arrays, self.seen, device, self.inference_precision)
        return replace(model, names=self._recorded.names, tile_scales=self._recorded.tile_scales)

    def save_weights(self, path: str | PathLike[str]) -> None:
        """Write a Darknet .weights file, atomically."""
        write_weights(path, self.seen, self.stored_arrays())

    def stored_arrays(self) -> Iterator[NDArray[np.float32]]:
        for block in self.blocks:
            for tensor in block.stored():
                yield tensor.detach().float().cpu().contiguous().numpy()

    @torch.no_grad()
    def fill(self, values: NDArray[np.float32]) -> None:
        """Set every array from the body of a .weights file."""
        start = 0
        for block in self.blocks:
            for tensor in block.stored():
                stored = values[start : start + tensor.numel()]
                tensor.copy_(torch.tensor(stored).view(tensor.shape))
                start += tensor.numel()

    def run(self, images: Tensor, wanted: Sequence[int], context: Context) -> list[Tensor]:
        """The outputs of the layers `wanted`. All others are let go after their last use."""
        context = context._replace(input_size=(images.shape[3], images.shape[2]))
        learns_from = self._first_learning_layer(context.iteration) if self.training else 0
        defers = torch.is_grad_enabled() and not torch.compiler.is_compiling()
        outputs: dict[int, Value] = {INPUT: images.contiguous(memory_format=torch.channels_last)}
        for layer, block in zip(self.spec.layers, self.blocks, strict=True):
            index = layer.index
            if index in wanted or index in self._last_reader or not isinstance(layer, Head):
                inputs = [outputs[source] for source in layer.sources]
                if index < learns_from or layer.training.onlyforward:
                    inputs = [materialize(x) for x in inputs]  # with a gradient, for other readers
                    with torch.no_grad():
                        outputs[index] = block(*inputs, context=context).detach()
                elif defers and not block.has_hooks:
                    outputs[index] = layer.forward_deferred(block, context, *inputs)
                else:
                    outputs[index] = block(*map(materialize, inputs), context=context)
            for source in layer.sources:
                if self._last_reader[source] == index and source not in wanted:
                    outputs.pop(source, None)
        return [materialize(outputs[index]) for index in wanted]

    def head_losses(self, images: Tensor, truths: Tensor, context: Context) -> list[HeadLoss]:
        """A forward pass, and the loss of each of `spec.objectives`."""
        objectives = self.spec.objectives
        context = context._replace(input_size=(images.shape[3], images.shape[2]))
        inputs = self.run(images, [objective.sources[0] for objective in objectives], context)
        learns_from = self._first_learning_layer(context.iteration)
        aligned = self.aligned_losses(inputs, truths, context) if self.aligned_loss else {}
        head_losses = []
        for objective, x in zip(objectives, inputs, strict=True):
            block = cast("Block", self.layers[objective.index])
            loss = aligned.get(objective.index)
            delta, statistics = loss or objective.loss(block, context, x, truths)
            if objective.training.onlyforward:
                x, statistics = x.detach(), torch.zeros_like(statistics)
            head_losses.append(
                HeadLoss(x.detach() if objective.index < learns_from else x, delta, statistics)
            )
        return head_losses

    def aligned_losses(
        self, inputs: Sequence[Tensor], truths: Tensor, context: Context
    ) -> dict[int, tuple[Tensor, Tensor]]:
        """Return the delta and the sums of each [yolo] head that learns, by its layer's index.

        The heads compete for each truth, so all are rated before any has its loss.
        """
        blocks, ratings, losses = self.blocks, None, {}
        heads = [
            (head, head.loss_inputs(blocks[head.index], context, x, truths))
            for head, x in zip(self.spec.objectives, inputs, strict=True)
            if type(head) is Yolo and not head.training.onlyforward
        ]
        for _, arguments in heads:
            ratings = rate_candidates(*arguments, ratings)
        for head, arguments in heads:
            weights = blocks[head.index].class_weights.float()
            delta, statistics = aligned_loss(*arguments, ratings, weights)
            losses[head.index] = head.input_delta(delta), statistics
        return losses

    def _context(self) -> Context:
        return Context(iteration=self.seen // self.spec.net.batch, seen=self.seen)

    def _first_learning_layer(self, iteration: int) -> int:
        """The backward pass ends above the last layer whose `stopbackward` holds."""
        first = 0
        for layer in self.spec.layers:
            if layer.training.stopbackward == 1 or layer.training.stopbackward > iteration:
                first = layer.index + 1
        return first


def _copy_to_host(tensor: Tensor) -> NDArray[np.float32]:
    dtype = torch.promote_types(tensor.dtype, torch.float32)  # NumPy has no bfloat16
    return tensor.detach().to("cpu", dtype, copy=True).numpy()


def _shared(tensor: Tensor) -> NDArray[np.float32]:
    detached = tensor.detach()
    return detached.numpy() if tensor.is_cpu else cast("NDArray[np.float32]", detached)
