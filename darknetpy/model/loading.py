"""From a cfg and a .weights file to a Network."""

from __future__ import annotations

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.formats.weights import read_weights
from darknetpy.model.spec import read_spec

if TYPE_CHECKING:
    from darknetpy.model.devices import DeviceName
    from darknetpy.model.network import Network

logger = logging.getLogger(__name__)


def load(
    cfg: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    device: DeviceName | None = None,
) -> Network:
    """Build a cfg's network, in evaluation mode.

    Without `weights` it has Darknet's random initialisation. So have the layers after a backbone,
    which is a file named like `yolov4.conv.137`. `device` is a GPU's number, "cpu" or a torch
    device; by default GPU 0 if there is one, else the CPU.
    """
    spec = read_spec(cfg)
    stored = None if weights is None else read_weights(weights)
    from darknetpy.model.devices import choose_device
    from darknetpy.model.network import Network

    chosen, why = choose_device(device)
    fell_back = device is None and chosen.type == "cpu"
    logger.log(logging.WARNING if fell_back else logging.DEBUG, "Running on %s.", why)
    backbone = weights is not None and ".conv." in Path(weights).name
    return Network(spec, stored, backbone=backbone).to(chosen).eval()
