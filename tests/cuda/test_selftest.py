"""Every op against its reference and `opcheck` on the CPU, and the verdicts that guard a GPU."""

import importlib
import pkgutil
from types import SimpleNamespace

import pytest
import torch

import darknetpy.ops
from darknetpy.ops import nms
from darknetpy.ops.runtime import cuda_library, native
from darknetpy.ops.runtime.cuda_library import CudaLibrary, NotChecked, check_apart
from darknetpy.ops.runtime.registry import OPS
from darknetpy.selftest import checks
from darknetpy.selftest.checks import CPU, difference, placed, samples_for
from darknetpy.selftest.samples import SAMPLES
from project import run

GPU = torch.device("cuda", 0)


def test_every_op_with_a_cuda_kernel_has_samples():
    for module in pkgutil.walk_packages(darknetpy.ops.__path__, "darknetpy.ops."):
        importlib.import_module(module.name)
    assert [op.name for op in OPS.values() if "cuda" in op.devices and op not in SAMPLES] == []


@pytest.mark.parametrize("op", checks.ops_of("cpu"), ids=lambda op: op.name)
def test_cpu_kernel_equals_its_reference(op, instruction_set):
    assert checks.check_op(op, CPU) == ""


@pytest.mark.parametrize("op", SAMPLES, ids=lambda op: op.name)
def test_op_passes_opcheck(op):
    sample = next(samples_for(op, CPU))
    verdicts = torch.library.opcheck(
        op.overload, [placed(value, CPU) for value in sample.arguments]
    )
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("wrong", [torch.nan, torch.inf, 2.001, 0.0])
def test_the_comparison_lets_no_wrong_value_pass(wrong):
    assert "1 of 2 values" in difference([torch.tensor([1, wrong])], [torch.tensor([1.0, 2.0])])


def test_the_command_prints_a_verdict_for_each_op(tmp_path):
    printed = run(tmp_path, "selftest").stdout
    assert f"torch {torch.__version__}" in printed and printed.endswith("All kernels passed.\n")
    assert printed.count(" ok\n") >= len(checks.ops_of("cpu"))


# Stands in for the checking process: one op is wrong, one crashes and one hangs.
UNSOUND = """
import json, os, sys, time
from darknetpy.children import Parent
parent = Parent()
skip = parent.job["skip"]
for op in [op for op in ("good", "wrong", "crashes", "hangs", "last") if op not in skip]:
    parent.report(json.dumps({"op": op}))
    if op == "crashes": os.kill(os.getpid(), 9)
    if op == "hangs": time.sleep(600)
    parent.report(json.dumps({"op": op, "failure": "differs" * (op == "wrong")}))
    if op == "wrong": sys.exit()
parent.report(json.dumps({"done": True}))
"""


@pytest.fixture
def checked_by(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cuda_library, "CHECKER", "stand_in_checker")
    return (tmp_path / "stand_in_checker.py").write_text


def test_a_crash_or_a_hang_fails_only_its_own_op(checked_by, monkeypatch):
    checked_by(UNSOUND)
    monkeypatch.setattr(cuda_library, "CHECK_SECONDS", 3)
    assert check_apart(GPU, None) == {
        "good": "",
        "wrong": "differs",
        "crashes": "exit code -9",
        "hangs": "no answer in 3 s",
        "last": "",
    }


def test_a_check_that_never_starts_blames_no_op(checked_by):
    checked_by("raise SystemExit('the card is busy')")
    with pytest.raises(NotChecked, match="the card is busy"):
        check_apart(GPU, None)


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A pretended card, whose checks end in `card.verdicts`."""
    card = SimpleNamespace(uuid="one", checks=0, verdicts={"head_loss": "", "nms": ""})

    def check(*_):
        card.checks += 1
        return card.verdicts

    monkeypatch.setenv("DARKNETPY_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(CudaLibrary, "devices", lambda _: [GPU])
    monkeypatch.setattr(cuda_library, "check_apart", check)
    return card


def test_the_quick_check_runs_once_per_card_and_build(card, tmp_path):
    for build, uuid, count in (("a", "one", 1), ("a", "one", 1), ("b", "one", 2), ("a", "two", 3)):
        card.uuid = uuid
        assert CudaLibrary(tmp_path / build, [75]).trusted(GPU) == {"head_loss", "nms"}
        assert card.checks == count


def test_an_op_that_fails_is_named_and_not_run(card, tmp_path, monkeypatch, caplog):
    card.verdicts["nms"] = "3 values differ"
    for _ in range(2):  # every run says so
        monkeypatch.setitem(native._libraries, "cuda", CudaLibrary(tmp_path / "a", [75]))
        assert native.runs("head_loss", GPU) and not native.runs("nms", GPU)
    assert len(caplog.messages) == 2
    assert "nms failed its check on GPU 0 (3 values differ)" in caplog.messages[1]

    monkeypatch.setattr(nms.nms, "reference", lambda *_: "the reference")
    assert nms.nms._run(SimpleNamespace(device=GPU)) == "the reference"
