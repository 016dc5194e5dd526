import pytest
import torch

from darknetpy.layers.context import Context
from darknetpy.model.memory import training_bytes
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.ops import convolution, pool
from darknetpy.paths import shipped
from project import ENVIRONMENT, run


def test_it_prints_darknets_table_and_the_sizes_without_torch(tmp_path):
    environment = {**ENVIRONMENT, "PYTHONPROFILEIMPORTTIME": "1"}
    output = run(
        tmp_path,
        "summary",
        shipped("cfg") / "yolov3-tiny.cfg",
        "-set",
        "subdivisions=4",
        env=environment,
    ).stdout
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "darknetpy.model.spec" in imported and "torch" not in imported
    for line in (
        "   0 conv     16       3 x 3/ 1    416 x 416 x   3 ->  416 x 416 x  16 0.150 BF",
        "  11 max                2x 2/ 1     13 x  13 x 512 ->   13 x  13 x 512 0.000 BF",
        "Total BFLOPS 5.571 ",
        "Parameters: 8,852,366",
        "Weights file: 35,434,956 bytes (33.8 MiB)",
    ):
        assert line in output.splitlines()
    assert "batch=64 and subdivisions=4 at 608x608, the largest size" in output


def peak_of_tensors(spec):
    """Of one mini-batch forward and backward, by torch's own count of its allocations."""
    network = NetworkModule(spec).train()
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    with torch.profiler.profile(profile_memory=True) as profile:
        images = torch.rand(spec.net.mini_batch, *spec.net.shape)
        outputs = network.run(images, spec.outputs, Context())
        torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
    events = [one for one in profile.profiler.kineto_results.events() if one.name() == "[memory]"]
    changes = [one.nbytes() for one in sorted(events, key=lambda one: one.start_ns())]
    return int(torch.tensor(changes).cumsum(0).max())


@pytest.mark.parametrize(
    "name",
    [
        "yolov3-tiny",
        "yolov4-tiny",
        "yolov7-tiny",
    ],
)
def test_the_memory_estimate_is_near_what_torch_allocates(name, monkeypatch):
    # Torch's own convolutions and pools, as on a GPU.
    monkeypatch.setattr(convolution, "tuned_library", lambda: None)
    monkeypatch.setattr(pool, "_MAX_SIZE", 0)
    spec = read_spec(
        shipped("cfg") / f"{name}.cfg", {"batch": 4, "subdivisions": 1, "width": 256, "height": 256}
    )
    estimate = training_bytes(spec) - 3 * 4 * sum(spec.stored_values())
    print(name, ratio := estimate / peak_of_tensors(spec))
    assert 0.8 < ratio < 1.25
