"""Small networks from one line of text, such as `conv filters=4 size=3 | maxpool size=2`."""

import torch

from darknetpy import Network
from darknetpy.model.spec import read_spec


def spec_of(folder, layers, shape=(3, 6, 8), net=""):
    """Each word gets a line of the cfg, after 4 lines of [net] and those of `net`."""
    lines = ["[net]", *map("{}={}".format, ("channels", "height", "width"), shape), *net.split()]
    for layer in layers.split("|"):
        name, *keys = layer.split()
        lines += [f"[{name}]", *keys]
    (folder / "net.cfg").write_text("\n".join(lines))
    return read_spec(folder / "net.cfg")


def network_of(folder, layers, shape=(3, 6, 8), net=""):
    """In evaluation mode, with no array left at 0 or 1."""
    torch.manual_seed(0)
    network = Network(spec_of(folder, layers, shape, net)).eval()
    for block in network.blocks:
        for array, tensor in zip(block.spec.arrays(), block.stored(), strict=True):
            if array.role != "weight":
                tensor.data.uniform_(0.2, 1.2)
    return network
