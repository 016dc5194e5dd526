"""`darknetpy selftest`: versions, build state, and every native kernel against its reference."""

from __future__ import annotations

import platform

import torch

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import DarknetError
from darknetpy.machine import compute_threads
from darknetpy.ops.runtime import build, cards, native
from darknetpy.ops.runtime.cuda_library import NotChecked, check_apart
from darknetpy.ops.support import tuned_library
from darknetpy.selftest import cpu


def selftest(_: Arguments) -> None:
    build.forget_failures()
    cuda = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"torch {torch.__version__} ({cuda}, cuDNN {cards.cudnn_version()})")
    if not (count := torch.cuda.device_count()):
        print("No GPU is visible.")
    problems = _test(torch.device("cpu"))
    reasons = [cards.why_unusable(index) for index in range(count)]
    for index, reason in enumerate(reasons):
        if reason:
            print(f"Not tested, because {reason}.")
        else:
            problems += _test(torch.device("cuda", index))
    if reasons and all(reasons):
        problems.append("torch can use no GPU")
    if problems:
        raise DarknetError(f"the self-test failed: {'; '.join(problems)}")
    print("All kernels passed.")


def _test(device: torch.device) -> list[str]:
    on_gpu = device.type == "cuda"
    name = "CPU"
    if on_gpu:
        card = torch.cuda.get_device_properties(device)
        memory = f"{card.total_memory / 2**30:.0f} GiB"
        name = f"GPU {device.index} ({card.name}, sm_{card.major}{card.minor}, {memory})"
    print(f"{name}: {native.describe(device.type)}", flush=True)
    cuda = native.library("cuda") if on_gpu else None
    if cuda and device in cuda.devices():
        print(f"  {cuda.path}", flush=True)
    elif not on_gpu and (module := native.library("cpu")):
        print(f"  {module.__file__}", flush=True)
    else:
        return [f"{name} has no native kernels"]
    try:
        verdicts = check_apart(device, cuda.path if cuda else None, thorough=on_gpu)
    except NotChecked as error:
        return [f"{name} could not be tested ({error})"]
    if cuda:
        cuda.remember(device, verdicts)
    for op, failure in verdicts.items():
        _print_verdict(op, failure)
    for part, check in () if on_gpu else cpu.checks():
        verdicts[part] = check()
        _print_verdict(part, verdicts[part])
    if not on_gpu:
        _print_speed()
    return [f"{op} on {name}" for op, failure in verdicts.items() if failure]


def _print_verdict(part: str, failure: str) -> None:
    print(f"  {part:26} {f'FAILED {failure}' if failure else 'ok'}", flush=True)


def _print_speed() -> None:
    if not tuned_library():
        print("  There are no tuned convolutions for this instruction set, so torch's run.")
        return
    seconds = cpu.forward_times()
    in_torch = seconds.pop("torch")
    print(
        f"  {cpu.TIMED_NETWORK} on {compute_threads()} thread(s): {1000 * in_torch:.1f} ms in torch"
    )
    for precision, own in seconds.items():
        print(f"    {1000 * own:.1f} ms in {precision}, {in_torch / own:.2f} times torch's speed")
