"""Whole weights that were trained for other classes start a run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from training.in_process import prepared

import darknetpy
from benchmarks.shapes import HEAD, convolution
from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import write_record
from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.model.records import make_record
from darknetpy.model.spec import read_spec
from darknetpy.model.transfer import stored_classes
from project import save_lively_weights, tiny_cfg, tiny_project

# A layer with batch norm lies after the first head, so its place in the file moves.
TWO_HEADS = convolution(8, stride=2) + HEAD + "[route]\nlayers=0\n" + convolution(6) + HEAD


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, TWO_HEADS))
    Path("obj.names").write_text("Dog\nwidget\nairplane\n")


def source(classes):
    layers = TWO_HEADS.replace("classes=3", f"classes={classes}")
    Path("old.cfg").write_text(tiny_cfg(layers.replace("=24\n", f"={3 * (classes + 5)}\n")))
    network = darknetpy.load("old.cfg", save_lively_weights("old.cfg", "old.weights"), "cpu")
    network.seen = 10**7
    network.save_weights("old.weights")
    return network


@pytest.mark.parametrize(
    ("classes", "names", "matches", "recorded"),
    [
        (80, None, {0: 16, 2: 4}, False),
        (20, None, {0: 11, 2: 0}, False),
        (1, None, {}, False),
        (2, "widget cat", {1: 0}, False),
        (2, "widget cat", {1: 0}, True),
        (3, "airplane dog cat", {0: 1, 2: 0}, False),
        (3, "airplane dog cat", {0: 1, 2: 0}, True),
    ],
)
def test_every_layer_and_the_rows_that_still_apply_are_taken(classes, names, matches, recorded):
    old, options = source(classes), {"clear": classes == 3}
    if recorded:
        write_record(Path("old.weights"), make_record(old.spec, names.split()))
    elif names:
        Path(options.setdefault("source_names", "old.names")).write_text(names.replace(" ", "\n"))
    with prepared("old.weights", **options) as run:
        new, plan_lines = run.network.eval(), run.start.plan_lines
    assert new.seen == 0 and f"these weights have {classes} class" in str(plan_lines)
    images = torch.rand(2, 3, 32, 32)
    for ours, theirs in zip(new(images), old(images), strict=True):
        ours, theirs = ours.unflatten(1, (3, -1)), theirs.unflatten(1, (3, -1))
        torch.testing.assert_close(ours[:, :, :5], theirs[:, :, :5])
        for own in range(3):
            blank = torch.full_like(ours[:, :, 0], -np.log(3))
            wanted = theirs[:, :, 5 + matches[own]] if own in matches else blank
            torch.testing.assert_close(ours[:, :, 5 + own], wanted)


def test_a_classifier_takes_other_classes_too():
    for name, classes in ("old", 7), ("new", 2):
        end = f"[convolutional]\nfilters={classes}\nactivation=linear\n[avgpool]\n[softmax]\n"
        Path(f"{name}.cfg").write_text(tiny_cfg(convolution(8) + end))
    weights = read_weights(save_lively_weights("old.cfg", "old.weights"))
    assert stored_classes(read_spec("new.cfg"), weights) == 7


@pytest.mark.parametrize("damage", ["cut", "longer", "foreign"])
def test_other_files_are_refused_for_what_they_are(damage):
    source(5)
    values = read_weights("old.weights").values
    values = {
        "cut": values[:-1],
        "longer": np.append(values, values[:5]),
        "foreign": np.random.default_rng(0).normal(size=values.size),
    }[damage]
    write_weights("old.weights", 10**7, [values])
    with pytest.raises(DarknetError, match="too long") as refusal, prepared("old.weights"):
        pass
    assert "add -clear" not in str(refusal.value)
