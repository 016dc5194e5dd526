"""A Darknet network as one would write it with torch's own functions, for benchmarks to beat."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from darknetpy.layers.base import INPUT
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.dropout import Dropout
from darknetpy.layers.head import Head
from darknetpy.layers.maxpool import Maxpool
from darknetpy.layers.route import Route
from darknetpy.layers.upsample import Upsample
from darknetpy.layers.yolo import Yolo
from darknetpy.model.module import NetworkModule
from darknetpy.ops.activations import LEAKY_SLOPE, activate


def plain_forward(network: NetworkModule, images: Tensor) -> list[Tensor]:
    """Activations work in place where they can, and outputs go after their last use."""
    last_reader = {source: layer.index for layer in network.spec.layers for source in layer.sources}
    values = {INPUT: images}
    for block in network.blocks:
        layer = block.spec
        if isinstance(layer, Head):
            continue
        inputs = [values[source] for source in layer.sources]
        if isinstance(layer, Convolutional):
            bias = None if layer.batch_normalize else block.bias
            window = layer.stride, layer.padding, layer.dilation, layer.groups
            y = F.conv2d(inputs[0], block.weight, bias, *window)
            if layer.batch_normalize:
                rolling = block.rolling_mean, block.rolling_variance
                y = F.batch_norm(y, *rolling, block.scale, block.bias, network.training, 0.01)
            leaky = layer.activation == "leaky"
            y = F.leaky_relu_(y, LEAKY_SLOPE) if leaky else activate(y, layer.activation)
        elif isinstance(layer, Route):
            widths = [x.shape[1] // layer.groups for x in inputs]
            parts = [
                x.narrow(1, layer.group_id * width, width) if layer.groups > 1 else x
                for x, width in zip(inputs, widths, strict=True)
            ]
            y = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        elif isinstance(layer, Maxpool):
            y = _max_pool(layer, inputs[0])
        elif isinstance(layer, Upsample):
            y = F.interpolate(inputs[0], scale_factor=layer.stride)
        elif type(layer) is Dropout:
            y = F.dropout(inputs[0], layer.probability, block.training)
        else:  # shortcuts and the rarer layers are torch's anyway
            y = block(*inputs)
        values = {key: x for key, x in values.items() if last_reader.get(key) != layer.index}
        values[layer.index] = y
    return [values[index] for index in network.spec.outputs]


def plain_boxes(network: NetworkModule, outputs: list[Tensor]) -> Tensor:
    """For each image, the [yolo] heads' rows of x, y, w, h, objectness and scores."""
    _, height, width = network.spec.net.shape
    rows = []
    for head, x in zip(network.spec.heads, outputs, strict=True):
        assert isinstance(head, Yolo) and not head.new_coords
        cells, grid, anchors = _head_constants(head, (width, height), x.device)
        raw = x.permute(0, 2, 3, 1).unflatten(3, (len(head.mask), -1)).float()
        squashed = raw.sigmoid()
        centres = (squashed[..., :2] * head.scale_x_y + cells) / grid
        sizes, objectness = raw[..., 2:4].exp() * anchors, squashed[..., 4:5]
        parts = centres, sizes, objectness, objectness * squashed[..., 5:]
        rows.append(torch.cat(parts, -1).flatten(1, 3))
    return torch.cat(rows, 1)


@functools.cache
def _head_constants(head: Yolo, size: tuple[int, int], device: torch.device) -> list[Tensor]:
    _, down, across = head.inputs[0]
    corners = torch.meshgrid(torch.arange(across), torch.arange(down), indexing="xy")
    cells = torch.stack(corners, -1)[:, :, None] - (head.scale_x_y - 1) / 2
    anchors = torch.tensor([head.anchors[index] for index in head.mask]) / torch.tensor(size)
    return [one.to(device) for one in (cells, torch.tensor([across, down]), anchors)]


def _max_pool(layer: Maxpool, x: Tensor) -> Tensor:
    before, after = layer.padding // 2, layer.padding - layer.padding // 2
    if before == after or (layer.stride[0] > 1 and x.shape[2] % 2 == x.shape[3] % 2 == 0):
        return F.max_pool2d(x, layer.size, layer.stride, before)
    return F.max_pool2d(F.pad(x, (before, after) * 2, value=-torch.inf), layer.size, layer.stride)
