"""`darknetpy.load`, and the `Network` that it gives to torch's users."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.infer.backends.plain_torch import TensorPlan
from darknetpy.infer.plan import compile
from darknetpy.model.devices import DeviceName
from darknetpy.model.loading import load_model
from darknetpy.model.module import NetworkModule
from darknetpy.values import checked

Result = TypeVar("Result")


class Network(NetworkModule):
    """Maps NCHW images, RGB from 0 to 1, to a list with each detection head's raw input.

    For a classifier the list holds its output. `darknetpy.load` makes a Network.
    """

    def forward(self, images: Tensor) -> list[Tensor]:
        return self._checked(super().forward, images)

    def loss(self, images: Tensor, truths: Tensor) -> Tensor:
        """Return Darknet's loss per image, whose `backward()` gives Darknet's gradient per image.

        For a detector, `truths` is (images, boxes, 5): centre x, centre y, width, height as
        fractions, then the class, padded with zero rows. A classifier's are one-hot rows.
        """
        if not self.spec.objectives:
            raise DarknetError("this network has no loss: end it with a head", self.spec.path)
        self._check_images(images)
        if self.spec.heads:
            wanted = f"({len(images)}, boxes, 5)"
            fits = isinstance(truths, Tensor) and truths.ndim == 3 and truths.shape[2] == 5
        else:
            wanted = f"({len(images)}, classes)"
            fits = isinstance(truths, Tensor) and truths.ndim > 1
        if not (fits and len(truths) == len(images)):
            raise DarknetError(f"truths takes a tensor of {wanted}, not {_described(truths)}")
        return self._checked(super().loss, images, truths)

    def for_inference(self) -> Callable[[Tensor], list[Tensor]]:
        """Return a faster `forward` in evaluation mode, for the weights as they are now."""
        others = {array.dtype for array in self.parameters()} - {torch.float32}
        dtype = str(others.pop() if others else torch.float32).removeprefix("torch.")
        plan = compile(self.to_model(), dtype=dtype)

        def forward(images: Tensor) -> list[Tensor]:
            given = images if isinstance(plan, TensorPlan) else images.detach().float().numpy()
            return [torch.as_tensor(output) for output in plan(given)]

        return functools.partial(self._checked, forward)

    def save_weights(self, path: StrPath) -> None:
        """Write a Darknet .weights file, atomically."""
        refuse_overwriting(path := checked("path", path, values.path), kind="weights")
        super().save_weights(path)

    def _checked(self, run: Callable[..., Result], images: Tensor, *rest: Tensor) -> Result:
        self._check_images(images)
        try:
            return run(images, *rest)
        except RuntimeError:
            self.spec.resized(images.shape[3], images.shape[2])  # explains a size that cannot be
            raise

    def _check_images(self, images: Tensor) -> None:
        channels = self.spec.net.shape.channels
        is_floats = isinstance(images, Tensor) and images.is_floating_point()
        if not (is_floats and images.ndim == 4 and images.shape[1] == channels):
            raise DarknetError(
                f"images takes a float tensor of (images, {channels}, height, width) from 0 to 1, "
                f"not {_described(images)}"
            )


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of {tuple(value.shape)}"
    return type(value).__name__


def load(cfg: StrPath, weights: StrPath | None = None, device: DeviceName | None = None) -> Network:
    """Build a network, in evaluation mode, from a cfg and its weights or from weights alone.

    A cfg without `weights` has Darknet's random initialisation. So have the layers after a
    backbone, such as `yolov4.conv.137`. `device` is a GPU's number, "cpu" or a torch device; by
    default GPU 0 if there is one, else the CPU.
    """
    weights = None if weights is None else checked("weights", weights, values.path)
    model = load_model(checked("cfg", cfg, values.path), weights, device, untrained_ok=True)
    return Network(model.spec, model).to(str(model.device)).eval()
