"""nvcc is found, and compiles every kernel. test_null_gpu.py links and loads the library."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from darknetpy.ops.runtime import cards, cuda_toolkit, native
from darknetpy.ops.runtime.build import BuildError
from darknetpy.ops.runtime.cuda_toolkit import NVCC_FLAGS, Toolkit, find_toolkit
from support import ROOT

ARCHITECTURES = (75, 80, 90, 120)
SOURCES = sorted(ROOT.glob("csrc/cuda/*.cu"))


@pytest.fixture(scope="module")
def toolkit():
    try:
        return find_toolkit(int((torch.version.cuda or "13").split(".")[0]))
    except BuildError as error:
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_kernels_compile_without_spills_and_move_16_bytes_at_once(source, toolkit, tmp_path):
    flags = [*NVCC_FLAGS, *toolkit.targets(ARCHITECTURES), f"-I{ROOT / 'csrc'}", "-Xptxas=-v"]
    command = [toolkit.nvcc, *flags, "-Werror=all-warnings", "--keep", "--fatbin", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = re.findall(
        r"entry function '(\w+)' for 'sm_(\d+)'\n.*\n\s*(\d+) bytes stack frame, (\d+) bytes spill",
        done.stderr,
    )
    native_targets = set(ARCHITECTURES) & set(toolkit.architectures)
    assert {int(architecture) for _, architecture, _, _ in kernels} == native_targets
    assert [kernel for kernel in kernels if kernel[2:] != ("0", "0")] == []

    ptx = next(tmp_path.glob("*compute_90.ptx")).read_text()
    if source.stem in ("batch_norm", "epilogue", "pool", "pooled_norm", "update"):
        packed = [body for body in ptx.split(".entry ")[1:] if re.match(r"\w+Li[48]EEEv", body)]
        assert packed
        assert all(re.search(r"ld\.global\S*\.v4\.", body) for body in packed)
        writers = [body for body in packed if not re.match(r"\w+sum_", body)]
        assert all(re.search(r"st\.global\S*\.v4\.", body) for body in writers)
    if source.stem == "convolution":
        assert all(word in ptx for word in ("mma.sync", "ldmatrix", "cp.async"))


@pytest.fixture
def no_toolkit(monkeypatch, tmp_path):
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(cuda_toolkit, "USUAL_PARENT", tmp_path)
    monkeypatch.setattr(
        sys, "path", [path for path in sys.path if not any(Path(path).glob("nvidia/*/bin/nvcc"))]
    )
    monkeypatch.setenv("PATH", str(tmp_path))


def pretend_nvcc(path, home, release):
    path.parent.mkdir(parents=True, exist_ok=True)
    answers = f"release {release}, V\\n#$ _HERE_={home}/bin\\ncompute_75\\ncompute_90\\n"
    path.write_text(f"#!/bin/sh\nprintf '{answers}'\n")
    path.chmod(0o755)


def test_a_wrapper_script_leads_to_the_real_toolkit(no_toolkit, tmp_path):
    pretend_nvcc(tmp_path / "nvcc", tmp_path / "elsewhere", "13.0")
    assert find_toolkit(13).home == tmp_path / "elsewhere"


def test_the_toolkit_from_pypi_is_found_and_given_a_linkable_runtime(no_toolkit, tmp_path):
    home = tmp_path / "site/nvidia/cu13"
    pretend_nvcc(home / "bin/nvcc", home, "13.0")
    pretend_nvcc(tmp_path / "nvcc", tmp_path, "12.4")
    (home / "lib").mkdir()
    (home / "lib/libcudart.so.13").touch()
    sys.path.append(str(tmp_path / "site"))
    assert find_toolkit(13).recipe([90]).links == {"libcudart.so": f"{home}/lib/libcudart.so.13"}


def test_a_toolkit_of_another_version_is_named(no_toolkit, tmp_path):
    pretend_nvcc(tmp_path / "nvcc", tmp_path, "12.4")
    with pytest.raises(BuildError, match="is for CUDA 12 and this torch for CUDA 13: `pip install"):
        find_toolkit(13)


def test_without_nvcc_one_line_says_that_the_references_run(no_toolkit, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(cards, "architecture", lambda _: 90)
    monkeypatch.setattr(native, "_libraries", {})
    assert not any(native.runs(op, torch.device("cuda", 0)) for op in ("nms", "head_loss"))
    (line,) = caplog.messages
    assert "references run, because nvcc" in line and "pip install" in line


def test_each_set_of_cards_has_its_own_library():
    toolkit = Toolkit("nvcc", Path(), (13, 0), (75, 80, 90), None)
    mixed = toolkit.recipe([90, 75, 90])
    assert mixed.name.endswith("_sm75_sm90")
    assert mixed.file_stem() != replace(toolkit, version=(13, 1)).recipe([75, 90]).file_stem()
    assert toolkit.targets([80, 120]) == (
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=compute_90",
    )
    with pytest.raises(BuildError, match=r"sm_61.*CUDA 12"):
        toolkit.targets([61])
