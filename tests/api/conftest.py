import pytest
import torch

import darknetpy
from project import tiny_project


def save_lively_weights(cfg, path):
    """Random weights that keep activations near 1, so that a network finds something."""
    torch.manual_seed(0)
    network = darknetpy.load(cfg, device="cpu").train()
    images = torch.rand(4, *network.spec.net.shape)
    with torch.no_grad():
        for name, values in network.named_parameters():
            if not name.endswith(".weight"):
                values += 0.2 * torch.randn_like(values)
        for name, values in network.named_buffers():
            if name.endswith("variance"):
                values.fill_(0.3)
        network(images)
    network.save_weights(path)
    return path


@pytest.fixture(scope="session")
def lively_weights():
    return save_lively_weights


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("model"), width=48)
    save_lively_weights(folder / "net.cfg", folder / "net.weights")
    return folder


@pytest.fixture
def model(model_folder, monkeypatch):
    """The working directory has a tiny project, with net.weights."""
    monkeypatch.chdir(model_folder)
    return model_folder
