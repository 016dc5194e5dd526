"""Checks native kernels on a device against their references on the CPU.

As a child process it reports on each op; ops/runtime/cuda_library.py starts it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from darknetpy.children import Parent
from darknetpy.ops.cuda import convolution
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.registry import Op
from darknetpy.selftest.samples import SAMPLES
from darknetpy.selftest.tensors import ALL_TYPES, Sample, TensorMaker

CPU = torch.device("cpu")


def ops_of(device_type: str) -> list[Op[object]]:
    return [op for op in SAMPLES if device_type in op.devices]


def samples_for(op: Op[object], device: torch.device, large: bool = False) -> Iterator[Sample]:
    types: tuple[torch.dtype, ...] = ALL_TYPES if device.type == "cuda" else (torch.float32,)
    if op is convolution.tensor_core_convolution:
        types = tuple(dtype for dtype in types if convolution.has_tensor_cores(device, dtype))
    return SAMPLES[op](TensorMaker(types, large))


def placed(argument: object, device: torch.device) -> object:
    """A copy with the same strides and offset, and the same values around it."""
    if not isinstance(argument, Tensor):
        return argument
    copy = _surroundings(argument).to(device, copy=True)
    return copy.as_strided(argument.shape, argument.stride(), argument.storage_offset())


def outcome(function: Callable[..., object], sample: Sample, device: torch.device) -> list[Tensor]:
    """The results, then all the memory of the arguments, where a stray write would show."""
    arguments = [placed(argument, device) for argument in sample.arguments]
    results = tree_leaves(function(*arguments))
    memory = [_surroundings(argument) for argument in arguments if isinstance(argument, Tensor)]
    return [tensor.cpu() for tensor in results + memory if tensor is not None]


def difference(found: list[Tensor], expected: list[Tensor]) -> str:
    """What is wrong, or nothing if they differ only by rounding."""
    for index, (ours, reference) in enumerate(zip(found, expected, strict=True)):
        if (ours.shape, ours.dtype) != (reference.shape, reference.dtype):
            return f"tensor {index} has the wrong shape or type"
        if not reference.numel():
            continue
        relative = (
            max(1e-4, torch.finfo(reference.dtype).eps) if reference.is_floating_point() else 0
        )
        ours, reference = ours.double().flatten(), reference.double().flatten()
        largest = max(1.0, float(reference.nan_to_num(0, 0, 0).abs().max()))
        wrong = ~torch.isclose(ours, reference, relative, 1e-5 * largest, equal_nan=True)
        if wrong.any():
            at = int(wrong.byte().argmax())
            return (
                f"{int(wrong.sum())} of {len(reference)} values of tensor {index} differ, "
                f"such as {float(ours[at]):.6g} for {float(reference[at]):.6g} at {at}"
            )
    return ""


def check_op(op: Op[object], device: torch.device, thorough: bool = False) -> str:
    """The first failure, or nothing. The device's library must be loaded."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for sample in samples_for(op, device, thorough):
            try:
                found = outcome(op.run_native, sample, device)
            except RuntimeError as error:
                return f"{sample.name}: {str(error).strip().splitlines()[0]}"
            if wrong := difference(found, outcome(op.reference, sample, CPU)):
                return f"{sample.name}: {wrong}"
    return ""


def check_all(device: torch.device) -> dict[str, str]:
    """Each op's first failure, or nothing, from a check in this process."""
    return {op.name: check_op(op, device) for op in ops_of(device.type)}


def _surroundings(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _serve(
    parent: Parent, device_name: str, library: str | None, thorough: bool, skip: list[str]
) -> None:
    def report(**fields: object) -> None:
        parent.report(json.dumps(fields))

    device = torch.device(device_name)
    torch.set_num_threads(1)
    if library:
        torch.ops.load_library(library)
    else:
        native.library(device.type)
    torch.ones(1, device=device).cpu()  # a card that is busy or broken is no op's fault
    for op in ops_of(device.type):
        if op.name not in skip:
            report(op=op.name)
            failure = check_op(op, device, thorough)
            report(op=op.name, failure=failure)
            if failure:
                return  # the context may be ruined, so the rest get a new process
    report(done=True)


if __name__ == "__main__":
    parent = Parent()
    parent.listen()
    job = parent.job
    _serve(parent, job["device"], job["library"], job["thorough"], job["skip"])
