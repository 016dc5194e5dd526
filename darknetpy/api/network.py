"""`darknetpy.load`, and the `Network` that it gives to torch's users."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from darknetpy.formats.files import StrPath
from darknetpy.infer.plan import staged_plan
from darknetpy.model import network
from darknetpy.model.devices import DeviceName
from darknetpy.model.loading import read_files, settle_device


class Network(network.Network):
    """Maps NCHW images, RGB from 0 to 1, to a list with each detection head's raw input.

    For a classifier the list holds its output. `darknetpy.load` makes a Network.
    """

    def for_inference(self) -> Callable[[Tensor], list[Tensor]]:
        """A faster `forward` in evaluation mode, for the weights as they are now."""
        return staged_plan(self)


def load(cfg: StrPath, weights: StrPath | None = None, device: DeviceName | None = None) -> Network:
    """Build a cfg's network, in evaluation mode.

    Without `weights` it has Darknet's random initialisation. So have the layers after a backbone,
    which is a file named like `yolov4.conv.137`. `device` is a GPU's number, "cpu" or a torch
    device; by default GPU 0 if there is one, else the CPU.
    """
    spec, stored = read_files(cfg, weights)
    chosen = settle_device(device)
    backbone = weights is not None and ".conv." in Path(weights).name
    return Network(spec, stored, backbone=backbone).to(str(chosen)).eval()
