"""A model is one thing: weights with their record, a zip, or an official name."""

import hashlib
import http.server
import json
import shutil
import threading
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.cli.parsing.arguments import parse
from darknetpy.data.media.images import write_image
from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import (
    ModelRecord,
    Override,
    read_record,
    recording,
    write_record,
)
from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.model import official
from darknetpy.model.archive import write_archive
from darknetpy.model.classes import match_classes, renumbering
from darknetpy.model.loading import load_model, load_spec
from darknetpy.model.records import make_record, record_spec, shared_backbone
from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped

RELEASED = Path(__file__).parent / "record_v1.json"


@pytest.fixture
def trained(spots, scene):
    """The spots detector, as if trained with -set width=32 from a cfg that says 64."""
    cfg = Path("spots.cfg")
    cfg.write_text(cfg.read_text().replace("width=32", "width=64"))
    record = make_record(read_spec(cfg, {"width": "32", "batch": "2"}), ["red", "blue"], 0.4)
    write_record("spots.weights", record)
    scene("a.png", red=[(1, 2)], blue=[(3, 0)])
    Path("a.txt").write_text("0 .375 .625 .25 .25\n1 .875 .125 .25 .25\n")
    Path("list.txt").write_text("a.png\n")
    return record


def found(output):
    """Each box's class, and the column and width of its cell in a grid of four."""
    objects = json.loads(output.out)["objects"]
    places = [(box["name"], box["relative_coordinates"]) for box in objects]
    return sorted((name, at["center_x"], at["width"]) for name, at in places)


SPOTS = [("blue", 0.875, 0.25), ("red", 0.375, 0.25)]


@pytest.mark.parametrize(
    "line",
    [
        "detect spots.weights",
        "detect spots.cfg spots.weights",
        "detector test spots.weights",
        "detector test obj.data spots.weights",
        "detector test obj.data spots.cfg spots.weights",
        "detect model.zip",
        "detect spots.cfg model.zip",
        "detect unzipped/model.weights",
        "detect renamed.weights",
    ],
)
def test_every_form_runs_as_trained(cli, trained, line):
    write_archive(load_model("spots.weights"), "model.zip")
    shutil.unpack_archive("model.zip", "unzipped")
    shutil.copy("spots.weights", "renamed.weights")
    output = cli(f"{line} a.png -jsonl")
    assert found(output) == SPOTS
    assert ("trained with: width=32." in output.err) == ("spots.cfg" in line)


def test_a_key_that_is_given_again_or_was_edited_wins(trained):
    def width(cfg="spots.cfg", **overrides):
        return load_spec(cfg, "spots.weights", overrides).net.shape.width

    assert (width(), width(Width="96")) == (32, 96)
    Path("plain.cfg").write_text(trained.cfg.replace("\nwidth=32", "\nwidth=64"))
    Path("edited.cfg").write_text(Path("spots.cfg").read_text().replace("=64", "=128"))
    assert (width("plain.cfg"), width("edited.cfg")) == (64, 128)


def test_a_record_of_other_weights_is_not_used(cli, trained):
    write_weights("spots.weights", 1, [read_weights("spots.weights").values])
    assert load_model("spots.cfg", "spots.weights").spec.net.shape.width == 64
    assert "record of other weights" in cli("detect spots.weights a.png", status=1).err
    Path("spots.weights.json").unlink()
    assert "spots.cfg spots.weights" in cli("detect spots.weights a.png", status=1).err


def test_a_kill_while_saving_leaves_the_weights_with_their_own_record(trained):
    new, content = replace(trained, best_thresh=0.9), Path("spots.weights").read_bytes() + b"1234"
    for written, wanted in ((False, trained), (True, new)):
        with pytest.raises(KeyboardInterrupt), recording("spots.weights", [content], new):
            if written:
                Path("spots.weights").write_bytes(content)
            raise KeyboardInterrupt
        assert read_record("spots.weights") == wanted


def test_a_record_of_version_1_opens(spots):
    shutil.copy(RELEASED, "spots.weights.json")
    record = read_record("spots.weights")
    assert replace(record, cfg="") == ModelRecord(
        "", {"width": Override("32", "64")}, ("red", "blue"), 0.4, (1.0,)
    )
    assert load_model("spots.weights").spec.net.shape == (3, 32, 32)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "Upgrade"), ({"cfg": 1}, "damaged"), ({"tile_scales": [0]}, "damaged")],
)
def test_a_record_that_cannot_be_read_is_refused(cli, trained, change, message):
    path = Path("spots.weights.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in cli("detect spots.cfg spots.weights a.png", status=1).err


@pytest.mark.parametrize("cfg", sorted(shipped("cfg").glob("*.cfg")), ids=lambda path: path.stem)
def test_a_records_cfg_is_the_same_network(cfg, caplog):
    spec = read_spec(cfg, {"width": "320", "batch": "128"})
    again = record_spec(make_record(spec, None), "net.weights")
    assert (again.net, again.layers) == (spec.net, spec.layers) and not caplog.records


def test_another_network_takes_the_layers_that_it_shares(spots):
    weights = read_weights("spots.weights")
    own, other = read_spec("yolov3"), read_spec("yolov3-spp")
    whole = replace(weights, values=np.zeros(sum(own.stored_values()), np.float32))
    assert shared_backbone(other, own, whole).values.size == sum(own.stored_values()[:78])


@pytest.mark.parametrize(
    ("other", "matches"),
    [
        ("a b c", [0, 1, 2]),
        ("x b z", [0, 1, 2]),
        ("c a b", [1, 2, 0]),
        ("x a c", [1, None, 2]),
        ("A a b x C", [1, 2, 4]),
        ("a x", [0, None, None]),
    ],
)
def test_classes_match_by_name(other, matches):
    assert match_classes(["a", "b", "c"], other.split()) == matches


def test_an_old_model_after_a_class_was_added_before_its_own(cli, trained):
    cfg = Path("spots.cfg")
    cfg.write_text(cfg.read_text().replace("filters=7", "filters=8").replace("es=2", "es=3"))
    Path("obj.names").write_text("blue\ngreen\nred\n")
    Path("a.txt").write_text("2 .375 .625 .25 .25\n0 .875 .125 .25 .25\n1 .1 .1 .1 .1\n")
    long_form = "obj.data spots.cfg spots.weights"
    assert found(cli(f"detector test {long_form} a.png -jsonl")) == SPOTS
    assert "The model lacks green." in cli(f"detector map {long_form} -out map.json").err
    rows = json.loads(Path("map.json").read_text())["classes"]
    assert [(row["name"], row["ap"]) for row in rows] == [("blue", 1), ("green", 0), ("red", 1)]
    assert darknetpy.evaluate("obj.data", "spots.weights", device="cpu").map == 2 / 3
    cli("detector valid obj.data spots.weights")
    lines = {path.stem[15:]: path.read_text().count("\n") for path in Path("results").iterdir()}
    assert lines == {"blue": 1, "green": 0, "red": 1}
    shutil.copy("a.png", "b.png")
    cli(f"detector test {long_form} b.png -save_labels")
    rows = sorted(row.split()[:2] for row in Path("b.txt").read_text().splitlines())
    assert [(int(class_id), float(x)) for class_id, x in rows] == [(0, 0.875), (2, 0.375)]
    Path("obj.names").write_text("cat\ndog\nhen\n")
    assert "none of these classes" in cli("detector map obj.data spots.weights", status=1).err


def test_a_loaded_network_keeps_its_names(trained):
    network = darknetpy.load("spots.weights", device="cpu")
    assert sorted(darknetpy.Detector(network).detect("a.png").names) == ["blue", "red"]


def test_another_projects_classes_are_not_taken_as_renamed(trained):
    with pytest.raises(DarknetError, match="none of these classes"):
        renumbering(["red", "blue"], ["car", "person"], "other.names")
    assert renumbering(["red", "blue"], ["red", "navy"], "other.names") is None
    assert renumbering(["class0", "class1"], ["car", "person"], "other.names") is None


def test_a_zip_with_the_wrong_number_of_names_is_refused(trained):
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("a.cfg", trained.cfg)
        archive.writestr("a.names", "red\nblue\ngreen\n")
        archive.write("spots.weights")
    with pytest.raises(DarknetError, match="3 names for 2 classes"):
        load_model("model.zip")


def test_further_folders_and_missing_images_are_not_skipped(cli, trained):
    Path("more").mkdir()
    shutil.copy("a.png", "more")
    lines = cli("detect spots.weights a.png more gone.png -jsonl", status=1).out.splitlines()
    assert [len(json.loads(line)["objects"]) for line in lines] == [2, 2, 0]


def test_a_model_trained_on_tiles_is_not_exported_for_whole_frames(trained):
    write_record("spots.weights", replace(trained, tile_scales=(1.0,)))
    with pytest.raises(DarknetError, match="trained on tiles"):
        darknetpy.export("spots.weights", "a.onnx", layout="yolov8")


def test_the_best_threshold_is_used_when_asked_for(trained):
    detector = darknetpy.Detector("spots.weights", device="cpu")
    assert (detector.names, detector.best_thresh) == (["red", "blue"], 0.4)
    assert darknetpy.evaluate("obj.data", "spots.weights", thresh="best").thresh == 0.4
    write_record("spots.weights", replace(trained, best_thresh=None))
    with pytest.raises(DarknetError, match="no best threshold"):
        darknetpy.Detector("spots.weights", device="cpu").detect("a.png", "best")


def test_a_model_trained_on_tiles_looks_in_tiles_by_itself(cli, trained):
    write_record("spots.weights", replace(trained, tile_scales=(1.0,)))
    image = np.zeros((32, 128, 3), np.uint8)
    image[8:16, 120:, 0] = 255  # one cell of the last tile
    write_image("a.png", image)
    Path("a.txt").write_text(f"0 {124 / 128} {12 / 32} {8 / 128} {8 / 32}")
    output = cli("detect spots.weights a.png -jsonl")
    assert found(output) == [("red", 124 / 128, 8 / 128)] and "in tiles" in output.err
    assert found(cli("detect spots.weights a.png -jsonl -tile=0")) == [("red", 0.875, 0.25)]
    detector = darknetpy.Detector("spots.weights", device="cpu")
    assert detector.detect("a.png").boxes.tolist() == [[120, 8, 128, 16]]
    assert detector.detect("a.png", tile=False).boxes.tolist() == [[96, 8, 128, 16]]
    assert darknetpy.evaluate("obj.data", "spots.weights", device="cpu").map_present == 1
    assert "Recall:100.00%" in cli("detector recall obj.data spots.weights").err
    cli("detector valid obj.data spots.weights")
    corners = Path("results/comp4_det_test_red.txt").read_text().split()[2:]
    assert list(map(float, corners)) == [121, 9, 128, 17]


def test_a_zip_of_darknets_three_files_opens(cli, trained):
    with zipfile.ZipFile("made.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/net.cfg", trained.cfg)
        archive.writestr("m/obj.names", "red\r\nblue\r\n")
        archive.writestr("__MACOSX/m/._net.cfg", "")
        archive.write("spots.weights", "m/net.weights")
    assert found(cli("detect made.zip a.png -jsonl")) == SPOTS
    Path("cut.zip").write_bytes(Path("made.zip").read_bytes()[:-30])
    assert "Download or copy it again" in cli("detect cut.zip a.png", status=1).err
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.write("a.png")
    assert "no .weights file" in cli("detect photos.zip a.png", status=1).err
    with pytest.raises(DarknetError, match="not overwritten"):
        write_archive(load_model("made.zip"), "photos.zip")


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("detect yolov4-tiny a.jpg", "cfg image"),
        ("detect yolov4-tiny mine.weights a.jpg", "cfg weights image"),
        ("detect yolov4-tiny mine.weights", "cfg weights"),
        ("detect yolov4-tiny typo a.jpg", "cfg weights image"),
        ("detect a.weights net.cfg", "cfg weights"),
        ("export yolov4-tiny out.zip", "cfg output"),
        ("export yolov4-tiny in.zip out.onnx", "cfg weights output"),
        ("serve a.weights", "cfg"),
        ("serve obj.data a.zip", "data cfg"),
        ("detector demo a.zip clip.mp4", "cfg video"),
        ("calibrate obj.data a.weights", "data cfg"),
    ],
)
def test_one_word_may_stand_for_cfg_and_weights(cli, line, values):
    given = parse(words := line.split()).values
    assert given == dict(zip(values.split(), words[-len(given) :], strict=True))


@pytest.fixture
def mirror(trained, tmp_path, monkeypatch):
    """Serves the folder `mirror` on loopback, where the spots detector is an official model."""
    content, requests = Path("spots.weights").read_bytes(), []
    Path("mirror").mkdir()
    Path("mirror/yolov4-tiny.weights").write_bytes(content)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    folders = f"{url}/gone", f"{url}/mirror"
    entry = official.OfficialWeights(len(content), hashlib.sha256(content).hexdigest(), folders)
    monkeypatch.setitem(official.OFFICIAL, "yolov4-tiny", entry)
    monkeypatch.setattr("darknetpy.model.sources.official_record", lambda name: trained)
    # Not DARKNETPY_CACHE, since the native library would be built again there.
    monkeypatch.setattr(official, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DARKNETPY_WEIGHTS_URL", raising=False)
    yield url, requests
    server.shutdown()
    server.server_close()


def test_official_weights_are_downloaded_once_from_the_first_mirror_that_has_them(cli, mirror):
    for _ in range(2):
        assert found(cli("detect yolov4-tiny a.png -jsonl")) == SPOTS
    cli("detect yolov4-tiny yolov4-tiny.weights a.png", status=1)
    cli("summary yolov4")
    assert mirror[1] == ["/gone/yolov4-tiny.weights", "/mirror/yolov4-tiny.weights"]


def test_a_failed_download_keeps_nothing_and_says_what_to_do(cli, mirror, monkeypatch):
    url, requests = mirror
    monkeypatch.setenv("DARKNETPY_WEIGHTS_URL", url.replace("//", "//me:secret@") + "/mirror/")
    Path("mirror/yolov4-tiny.weights").write_text("<html>")
    said = cli("detect yolov4-tiny a.png", status=1).err
    place = Path("cache/weights/yolov4-tiny.weights").absolute()
    assert f"{url}/mirror/yolov4-tiny.weights: the server sent another file" in said
    assert str(place) in said and "secret" not in said and not any(place.parent.iterdir())
    shutil.copy("spots.weights", place)
    assert found(cli("detect yolov4-tiny a.png -jsonl")) == SPOTS and len(requests) == 1


@pytest.mark.parametrize("name", official.OFFICIAL)
def test_official_weights_have_the_size_of_their_cfg(name):
    spec = record_spec(record := official.official_record(name), name)
    assert official.OFFICIAL[name].size - 4 * sum(spec.stored_values()) in (16, 20)
    assert len(record.names) == spec.classes
