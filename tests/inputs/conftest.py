from pathlib import Path

import numpy as np
import pytest

from darknetpy.cli.main import main
from darknetpy.formats.weights import write_weights
from darknetpy.model.spec import read_spec
from project import tiny_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory is a tiny project of 40 + 10 images, with untrained net.weights."""
    folder = tiny_project(tmp_path / "home/user/project", train=40, valid=10, max_batches=2)
    monkeypatch.chdir(folder)
    count = sum(read_spec("net.cfg").stored_values())
    write_weights("net.weights", 0, [np.random.default_rng(0).uniform(0.001, 0.05, count)])
    return folder


@pytest.fixture
def edit(project):
    """Replaces text in a file of the project; without `old`, appends."""

    def change(name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new, 1) if old else text + new)

    return change


@pytest.fixture
def darknetpy(project, capsys):
    """Runs a command line in this process, and gives all that it printed."""

    def run(line, *words, status=0):
        code = main([*line.split(), *words, "-nogpu", "-dont_show"])
        output = "".join(capsys.readouterr())
        assert code == status, output
        return output

    return run
