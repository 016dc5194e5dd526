"""The self-test's checks of the CPU's convolutions and plan pass, and can fail."""

import numpy as np
import pytest

from darknetpy.infer.backends.cpu import NativeStage
from darknetpy.ops.convolution_cpu import convolve_weight_gradient
from darknetpy.selftest import cpu


def test_each_part_that_the_instruction_set_has_passes(instruction_set):
    verdicts = {name: check() for name, check in cpu.checks()}
    assert list(verdicts.values()) == [""] * {"portable": 0, "neon": 2}.get(instruction_set, 3)


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_a_wrong_plan_is_found(monkeypatch, error):
    right = NativeStage.__call__
    monkeypatch.setattr(NativeStage, "__call__", lambda *own: [y + error for y in right(*own)])
    for name, check in cpu.checks():
        if name.startswith("plan"):
            assert "wrong" in check()


def test_a_wrong_gradient_is_found(monkeypatch):
    if not (check := dict(cpu.checks()).get("training convolutions")):
        pytest.skip("there are no tuned kernels for this CPU")
    monkeypatch.setattr(
        "darknetpy.ops.convolution_cpu.convolve_weight_gradient",
        lambda *own: convolve_weight_gradient(*own) * 1.01,
    )
    assert "the weights' gradient is wrong" in check()
