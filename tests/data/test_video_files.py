"""Reading and writing video files: damaged, turned, behind a URL, of odd sizes and rates."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import servers

from darknetpy.data.media import video_decoding
from darknetpy.data.media.images import write_image
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_writing import video_writer
from darknetpy.errors import DarknetError
from project import wait_until

NOISE = np.random.default_rng(0).integers(0, 256, (1000, 48, 64, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbered(number):
    """Noise, with a flat band on top whose level tells the number."""
    frame = NOISE[number].copy()
    frame[:16] = 4 * (number % 64)
    return frame


def number_of(frame):
    return round(frame[2:12].mean() / 4)


def write(path, frames, rate=25):
    with video_writer(path, rate, frames[0].shape[1::-1]) as add:
        for frame in frames:
            add(frame)
    return path


def read(source):
    with VideoSource(source) as video:
        return list(video)


def packet_spans(path):
    import av

    with av.open(path) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]


def overwrite(path, position, content):
    with open(path, "r+b") as file:
        file.seek(position)
        file.write(content)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.webm", "a.mov", "a.ts", "a:b.MP4"])
def test_a_sound_file_gives_every_frame_and_no_warning(name, caplog):
    frames = read(write(name, [numbered(i) for i in range(30)], rate=119.873))
    assert [number_of(frame) for frame in frames] == list(range(30))
    assert not caplog.text
    with VideoSource(name) as video:
        assert video.rate == pytest.approx(119.873, rel=1e-2 if name == "a.ts" else 1e-4)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_opencv_reads_the_same_pixels_from_our_files(name):
    colours = np.zeros((48, 64, 3), np.uint8)
    colours[:] = 200, 90, 30
    ours = read(write(name, [colours, numbered(1), numbered(2)]))
    assert np.abs(ours[0].astype(int) - colours).max() <= 4
    capture = cv2.VideoCapture(name)
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == 3
    for frame in ours:
        assert np.abs(capture.read()[1][..., ::-1].astype(int) - frame).max() <= 1


@pytest.mark.parametrize("damaged", [[20], [20, 21, 40], [57], [59]], ids=str)
def test_reading_goes_on_after_damaged_packets(damaged, caplog):
    spans = packet_spans(write("a.mp4", [numbered(i) for i in range(60)], rate=2))
    for number in damaged:
        overwrite("a.mp4", spans[number][0], b"\xff" * 16)
    numbers = [number_of(frame) for frame in read("a.mp4")]
    assert len(numbers) >= 60 - 4 * len(damaged)  # a key frame takes its three followers along
    assert numbers[-1] >= 56
    assert f"a.mp4: {60 - len(numbers)} frame" in caplog.text


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_frames_that_the_container_loses_are_counted(name, caplog):
    start, _ = packet_spans(write(name, [numbered(i) for i in range(60)], rate=2))[22]
    overwrite(name, start - 12, bytes(64))
    frames = read(name)
    assert 55 <= len(frames) < 60
    assert number_of(frames[-1]) == 59
    assert f"{name}: {60 - len(frames)} frame" in caplog.text


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_file_that_is_cut_short_is_reported(name, caplog):
    start, _ = packet_spans(write(name, [numbered(i) for i in range(60)], rate=2))[30]
    Path(name).write_bytes(Path(name).read_bytes()[: start - 8])
    count = len(read(name))
    assert 28 <= count <= 30
    assert f"{60 - count} frames could not be read" in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_long_sound_and_a_varying_rate_are_no_damage(name, caplog):
    import av

    with av.open(name, "w") as file:
        video, audio = file.add_stream("mpeg4", 25), file.add_stream("mp2", 32000)
        video.width, video.height, audio.layout = 64, 48, "mono"
        for number in range(30):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts = number + 2 * (number // 4)
            file.mux(video.encode(frame))
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4 * 32000), np.int16), "s16", "mono")
        sound.sample_rate, sound.pts = 32000, 0
        file.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    assert len(read(name)) == 30
    assert not caplog.text


def test_a_sequence_goes_on_after_a_damaged_image(caplog):
    for number in range(1, 7):
        write_image(f"{number:02d}.png", numbered(number))
    Path("03.png").write_bytes(b"no image")
    assert [number_of(frame) for frame in read("%02d.png")] == [1, 2, 4, 5, 6]
    assert "1 frame could not be read" in caplog.text


@pytest.mark.parametrize(
    ("matrix", "corner"),
    [((0, 1, -1, 0), (0, -1)), ((-1, 0, 0, -1), (-1, -1)), ((0, -1, 1, 0), (-1, 0))],
    ids=["clockwise, as phones store portraits", "upside down", "anticlockwise"],
)
def test_phone_video_is_turned_upright(matrix, corner):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :16] = 255
    content = Path(write("a.mp4", [stored] * 2)).read_bytes()
    a, b, c, d = (value << 16 for value in matrix)
    header = content.rindex(b"tkhd")
    identity = np.array([1 << 16, 0, 0, 0, 1 << 16], ">i4").tobytes()
    overwrite("a.mp4", content.index(identity, header), np.array([a, b, 0, c, d], ">i4").tobytes())
    frame = read("a.mp4")[0]
    assert frame.shape[:2] == ((48, 64) if matrix[0] else (64, 48))
    assert frame[corner].min() > 200


@pytest.mark.parametrize(("name", "shape"), [("a.mp4", (48, 64)), ("a.avi", (47, 63))])
def test_an_odd_size_loses_no_pixel(name, shape, caplog):
    caplog.set_level("INFO")
    picture = np.zeros((47, 63, 3), np.uint8)
    picture[-1] = picture[:, -1] = 255
    frame = read(write(name, [picture]))[0]
    assert frame.shape[:2] == shape
    assert frame[46, :63].min() > 200 and frame[:47, 62].min() > 200 and frame[20, 20].max() < 30
    assert ("63x47 is padded to 64x48" in caplog.text) == (name == "a.mp4")


@pytest.fixture
def web_folder():
    with servers.web_folder() as url:
        yield url


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_file_behind_a_url_gives_every_frame(web_folder, name, caplog):
    write(name, [numbered(i) for i in range(600)])
    frames = read(f"{web_folder}/{name}")
    assert len(frames) == 600
    assert np.array_equal(frames, read(name))
    assert not caplog.text


def test_a_wrong_url_is_named_without_its_password(web_folder):
    with pytest.raises(DarknetError, match=r"me:\*\*\*@.*404.*Check the address") as raised:
        read(web_folder.replace("//", "//me:secret@") + "/missing.mp4")
    assert "secret" not in str(raised.value)


def test_a_network_camera_drops_frames_and_its_silence_is_a_fault(monkeypatch):
    monkeypatch.setattr(video_decoding, "_TIMEOUTS", (300, 3))
    with servers.network_camera(numbered(5)) as (url, silent), VideoSource(url) as video:
        wait_until(lambda: video._decoder._timeline.count > 10)
        silent.set()
        video._reader.join(300)
        frames = iter(video)
        assert number_of(next(frames)) == 5
        with pytest.raises(DarknetError, match="it has stopped answering"):
            next(frames)


def test_a_pipeline_needs_gstreamer(monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: False)
    with pytest.raises(DarknetError, match="built without GStreamer"):
        VideoSource("videotestsrc ! appsink")


def test_an_interruption_keeps_the_frames_so_far():
    with pytest.raises(KeyboardInterrupt), video_writer("out.mp4", 25, (64, 48)) as add:
        add(numbered(1))
        add(numbered(2)[:30, :50])  # streams may change their size
        raise KeyboardInterrupt
    assert len(read("out.mp4")) == 2
