"""The official cfgs against what Darknet recorded for them."""

import importlib.util
import json

import numpy as np
import pytest
import torch

from darknetpy.formats.weights import read_weights
from darknetpy.infer.plan import compile
from darknetpy.layers.context import Context
from darknetpy.layers.region import Region
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from support import SHARED, reference_cases

CFGS = SHARED / "data/cfg/alexeyab"
RECORDS = reference_cases("zoo", "*.json")
QUICK_BYTES = 64 << 20


def has_quick_sample(path):
    record = json.loads(path.read_text())
    return "sample" in record and (record["weights_bytes"] < QUICK_BYTES or path.stem == "yolov4")


def with_samples():
    return [case for case in RECORDS if not case.values[0] or has_quick_sample(case.values[0])]


@pytest.mark.parametrize("path", RECORDS)
def test_shapes_flops_and_size(path):
    record = json.loads(path.read_text())
    spec = read_spec(CFGS / record["cfg"])
    for layer, wanted in zip(spec.layers, record["layers"], strict=True):
        shape = list(layer.shape) if len(wanted["shape"]) == 3 else [layer.shape.values]
        assert shape == wanted["shape"], layer.index
        assert layer.flops() / 1e9 == pytest.approx(wanted["bflops"], rel=1e-5), layer.index
    total = float(list(spec.table())[-1].removeprefix("Total BFLOPS"))
    assert total == pytest.approx(record["total_bflops"], abs=0.0011)  # Darknet adds in float32
    assert 20 + 4 * sum(spec.stored_values()) == record["weights_bytes"]


@pytest.mark.parametrize("path", with_samples())
@torch.no_grad()
def test_outputs(path, tmp_path):
    found = importlib.util.spec_from_file_location("maker", SHARED / "reference/make_weights.py")
    maker = importlib.util.module_from_spec(found)
    found.loader.exec_module(maker)
    record = json.loads(path.read_text())
    sample, recorded = record["sample"], np.load(path.with_suffix(".npz"))
    maker.write_weights(tmp_path / "weights", sample["blocks"], sample["weights_seed"])
    weights = read_weights(tmp_path / "weights")
    weights.path.unlink()  # yolov4's are a quarter of a gigabyte
    _, height, width = sample["input"]
    network = NetworkModule(
        read_spec(CFGS / record["cfg"], {"width": width, "height": height}), weights
    )
    image = torch.tensor(maker.make_input(sample["input"], sample["input_seed"]))

    layers = [one["layer"] for one in sample["outputs"]]
    planned = compile(network.to_model(), layers)(image.numpy())
    outputs = [*network.eval().run(image, layers, Context()), *map(torch.tensor, planned)]

    for output, wanted in zip(outputs, 2 * sample["outputs"], strict=True):
        index = wanted["layer"]
        if isinstance(network.spec.layers[index], Region):
            output = output.permute(0, 2, 3, 1)
        values = output.flatten().numpy()[recorded[f"index_{index}"]]
        np.testing.assert_allclose(values, recorded[f"value_{index}"], 0, 1e-4 * wanted["max_abs"])
