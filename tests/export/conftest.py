import pytest

from project import save_lively_weights, tiny_project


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
