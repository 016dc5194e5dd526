"""`detector demo`, on files and on a stand-in for a camera."""

import json
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import servers

import darknetpy
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_writing import video_writer
from darknetpy.formats.model_record import write_record
from darknetpy.machine import threads_limited
from darknetpy.model.records import make_record
from darknetpy.model.spec import read_spec

CELLS = [(i % 4, i // 4) for i in range(7)]


@pytest.fixture
def film(cli, scene):
    with video_writer("in.avi", 29.97, (128, 64)) as add:
        for cell in CELLS:
            add(scene(red=[cell]))
    return "in.avi"


def frames_of(path):
    with VideoSource(path) as source:
        return list(source), source.rate


@pytest.mark.parametrize(("result", "threads"), [("out.avi", 1), ("out.mp4", 3)])
def test_every_frame_is_written_with_its_own_box(cli, spots, film, result, threads):
    outputs = f"-out_filename {result} -json_file_output r.json -prefix frames/f"
    with threads_limited(threads):
        out, _ = cli(f"detector demo {spots} {film} -ext_output {outputs}")
    records = json.loads(Path("r.json").read_text())
    assert [record["frame_id"] for record in records] == list(range(1, 8))
    frames, rate = frames_of(result)
    assert rate == pytest.approx(29.97, abs=0.01)
    for (column, row), record, frame in zip(CELLS, records, frames, strict=True):
        (found,) = record["objects"]
        assert found["relative_coordinates"]["center_x"] == (column + 0.5) / 4
        assert found["relative_coordinates"]["center_y"] == (row + 0.5) / 4
        assert frame[16 * row + 14 :, 32 * column :][:3, :32].max(0).mean() > 50  # the lower edge
    assert sorted(Path("frames").iterdir()) == [Path(f"frames/f_{i:08d}.jpg") for i in range(1, 8)]
    assert out.count("Objects:\n") == out.count("AVG_FPS:") == 7
    assert "red: 100% \t(left_x:   64   top_y:   16   width:   32   height:   16)\n" in out
    assert "\033" not in out


def test_dontdraw_bbox(cli, spots, film):
    out, _ = cli(f"detector demo {spots} {film} -dontdraw_bbox -out_filename out.avi")
    assert "red" not in out
    assert frames_of("out.avi")[0][0][..., 1:].max() < 120


def test_benchmark_repeats_a_frame_until_the_time_is_up(cli, spots, film):
    out, _ = cli(f"detector demo {spots} {film} -benchmark -time_limit_sec 0.05")
    assert "AVG_FPS" in out
    assert "red" not in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.mp4", "missing.mp4: the video does not exist"),
        ("obj.data", "obj.data: no frame can be read"),
        ("in.avi -out_filename ./in.avi", "this is an input too"),
        ("in.avi -json_file_output in.avi", "this is an input too"),
        ("in.avi -out_filename nowhere/out.avi", "cannot write the video"),
        ("in.avi -json_file_output nowhere/r.json", "its folder does not exist"),
        ("in.avi -json_file_output r.json -out_filename a.b", "cannot write the video"),
        ("in.avi -out_filename out.nonsense", "cannot write the video"),
    ],
)
def test_faults(cli, spots, film, words, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(f"detector demo {spots} {words}", status=1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_prefix_cannot_overwrite_a_sequence_of_images(cli, spots, scene):
    scene("f_00000001.jpg", red=[(0, 0)])
    assert "overwrite" in cli(f"detector demo {spots} f_%08d.jpg -prefix f", status=2).err
    assert "overwrite" in cli(f"detector demo {spots} . -prefix f", status=2).err
    assert "red: 100%" in cli(f"detector demo {spots} f_%08d.jpg -prefix g").out


def test_weights_alone_bring_their_settings(cli, spots, film):
    spec = read_spec("spots.cfg", {"width": "64"})
    write_record("spots.weights", make_record(spec, ["ember", "sky"], best_thresh=1.0))
    assert (
        "ember: 100% \t(left_x:    0   top_y:    0   width:   16"
        in cli(f"detector demo spots.weights {film} -ext_output").out
    )
    assert "ember" not in cli(f"detector demo spots.weights {film} -thresh best").out


def test_insecure_accepts_a_self_signed_camera(cli, spots, film):
    with servers.web_folder(servers.certificate("camera")) as url:
        assert "-insecure" in cli(f"detector demo {spots} {url}/{film}", status=1).err
        out, _ = cli(f"detector demo {spots} {url}/{film}?pwd=secret -insecure")
    assert out.count("Objects:") == 7 and "secret" not in out


class Camera:
    """Stands in for cv2.VideoCapture. Frame i has the level i."""

    def __init__(self):
        self.levels, self.released = iter(range(50)), threading.Event()
        self.release = self.released.set

    def isOpened(self):
        return True

    def get(self, _):
        return 0

    def read(self):
        level = next(self.levels, None)
        return level is not None, np.full((8, 8, 3), level or 0, np.uint8)


def test_a_camera_gives_its_newest_frame(monkeypatch):
    camera = Camera()
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: camera)
    with VideoSource(2) as source:
        assert camera.released.wait(60)
        assert [frame.max() for frame in source] == [49]
    assert source.rate == 25


def test_the_camera_is_chosen(cli, spots, monkeypatch):
    opened = []
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: opened.append(source) or Camera())
    out, _ = cli(f"detector demo {spots} --camera 3")
    assert opened == [3]
    assert "Webcam index: 3" in out


def test_jsonl_prints_the_frames_and_nothing_else(cli, spots, film, scene):
    out, err = cli(f"detector demo {spots} {film} -jsonl -json_file_output r.json")
    assert list(map(json.loads, out.splitlines())) == json.loads(Path("r.json").read_text())
    assert len(out.splitlines()) == 7
    assert "Running on" in err
    scene("a.png", red=[(0, 0)], blue=[(1, 1)])
    paths = b"a.png\nmissing.png\na.png\n"
    out, err = cli(f"detector test {spots} -jsonl -out r.json", stdin=paths, status=1)
    first, missing, last = map(json.loads, out.splitlines())
    assert [first, last] == json.loads(Path("r.json").read_text())
    assert [(frame["frame_id"], len(frame["objects"])) for frame in (first, last)] == [
        (1, 2),
        (3, 2),
    ]
    assert "does not exist" in missing["error"] and "missing.png" in err


def test_tracks_are_numbered_and_counted(cli, spots, scene):
    pytest.importorskip("trackforge")
    with video_writer("in.avi", 10, (128, 64)) as add:
        for number in range(30):
            red = [(0, 0)] * (number not in (4, 5, 6)) + [(2, 2)] * (number == 9)
            add(scene(red=red, blue=[(3, 3)] * (2 <= number < 8 or number >= 24)))
    out, _ = cli(f"detector demo {spots} in.avi -track -json_file_output r.json")
    frames = json.loads(Path("r.json").read_text())
    seen = [sorted((o["name"], o["track_id"] or 0) for o in one["objects"]) for one in frames]
    assert seen[0] == [("red", 1)]
    assert seen[2] == [("blue", 0), ("red", 1)], "a new box has no number yet"
    assert seen[7] == [("blue", 2), ("red", 1)], "red was hidden for three frames"
    assert seen[9] == [("red", 0), ("red", 1)], "a box that flickers up gets none"
    assert seen[29] == [("blue", 3), ("red", 1)], "the first blue was gone for over a second"
    assert "#3 blue: 100%" in out
    assert "Distinct objects: 3\n  blue: 2\n  red: 1\n" in out

    tracks = darknetpy.Detector("spots.cfg", "spots.weights", "obj.names").track(Path("in.avi"))
    found = list(tracks)
    assert [json.loads(one.to_json()) for one in found] == frames
    assert sorted(found[9].track_ids) == [-1, 1]
    assert found[0].draw().shape == (64, 128, 3)
    assert (tracks.counts, tracks.frame_rate) == ({"blue": 2, "red": 1}, 10)


def test_track_checks_its_video_at_once_and_releases_it_when_dropped(cli, spots, film):
    pytest.importorskip("trackforge")
    detector = darknetpy.Detector("spots.cfg", "spots.weights")
    for video, message in ("missing.mp4", "does not exist"), (None, "video takes a path"):
        with pytest.raises(darknetpy.DarknetError, match=message):
            detector.track(video)
    before = set(threading.enumerate())
    tracks = detector.track(film)
    (reader,) = set(threading.enumerate()) - before
    assert next(tracks).track_ids.tolist() == [1]
    del tracks
    reader.join(300)
    assert not reader.is_alive()
