"""The benchmarks' entry. Nothing is timed here."""

import os
import sys

import pytest

from benchmarks.__main__ import BENCHMARKS, main
from benchmarks.harness import data, small_yolo
from darknetpy.model.spec import read_spec


@pytest.fixture
def run(monkeypatch):
    """Runs the entry, which ends by SystemExit in all these cases, and gives its code."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != data.VARIABLE})

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_loads_and_gives_its_help_without_data(run, name, capsys):
    assert run(name, "--help") == 0
    assert capsys.readouterr().out.startswith("usage:")


def test_missing_data_is_named_with_the_remedy(run, tmp_path):
    assert "--data FOLDER" in run("tiles")
    assert str(tmp_path / "cards") in run("--data", tmp_path, "tiles")


def test_the_small_network_fits_its_data_set(tmp_path):
    spec = read_spec(small_yolo.write("cards", tmp_path))
    assert (tuple(spec.net.shape), [head.classes for head in spec.heads]) == ((3, 192, 192), [6, 6])
