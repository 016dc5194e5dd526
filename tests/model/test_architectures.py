from dataclasses import replace

import pytest

from darknetpy.errors import DarknetError
from darknetpy.model.architectures import MODELS, cfg_text
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped
from support import SHARED, needs_shared

DETECTORS = [name for name, model in MODELS.items() if model.anchors]


def spec_of(folder, name, **changes):
    path = folder / f"{name}.cfg"
    path.write_text(cfg_text(name, **changes))
    return read_spec(path)


def test_the_shipped_files_are_what_the_descriptions_give():
    files = {path.stem: path.read_text() for path in shipped("cfg").glob("*.cfg")}
    assert files == {name: cfg_text(name) for name in MODELS}


@pytest.mark.parametrize("name", MODELS)
def test_a_shipped_cfg_is_clean_and_ready_to_train(name, caplog):
    spec = read_spec(shipped("cfg") / f"{name}.cfg")
    assert not caplog.records
    assert spec.net.batch >= 64 and spec.net.mini_batch >= 4 and spec.objectives


@needs_shared
@pytest.mark.parametrize("name", MODELS)
def test_a_shipped_cfg_means_what_the_official_one_does(name):
    ours = read_spec(shipped("cfg") / f"{name}.cfg")
    official = read_spec(SHARED / "data/cfg/alexeyab" / f"{name}.cfg")
    assert ours.layers == official.layers
    if official.net.batch == 1:
        assert replace(ours.net, mini_batch=1, subdivisions=1) == official.net
    else:
        assert ours.net == official.net


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_is_fitted_to_a_project(name, tmp_path):
    anchors = [(8 * n, 12 * n) for n in range(1, len(MODELS[name].anchors) + 1)]
    spec = spec_of(
        tmp_path, name, classes=3, anchors=anchors, size=(320, 256), max_batches=6000,
        net={"burn_in": 100},
    )  # fmt: skip
    assert spec.net.shape == (3, 256, 320)
    schedule = spec.net.schedule
    assert (schedule.max_batches, schedule.burn_in) == (6000, 100)
    assert schedule.steps == ((4800, 0.1), (5400, 0.1))
    unit = 32 if name.startswith("yolov2") else 1
    for head in spec.heads:
        assert head.classes == 3
        assert [(w * unit, h * unit) for w, h in head.anchors] == anchors
    assert sorted(i for head in spec.heads for i in head.mask) == list(range(len(anchors)))


@pytest.mark.parametrize("name", ["darknet19", "darknet53"])
def test_a_classifier_is_fitted_to_a_project(name, tmp_path):
    spec = spec_of(tmp_path, name, classes=7, size=(64, 64), max_batches=50)
    assert spec.layers[-1].shape == (7, 1, 1)
    assert spec.net.augmentation.min_crop <= 64 < spec.net.augmentation.max_crop <= 128


def test_wrong_requests_are_explained():
    with pytest.raises(DarknetError, match="yolov4-tiny-3l"):
        cfg_text("yolov5")
    with pytest.raises(DarknetError, match="takes 6 anchors, not 1"):
        cfg_text("yolov4-tiny", anchors=[(1, 1)])
