"""Reading and writing video files: damaged, turned, behind a URL, of odd sizes and rates."""

import time
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import servers

from darknetpy.data.media import video_opening
from darknetpy.data.media.images import write_image
from darknetpy.data.media.urls import without_password
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_writing import video_writer
from darknetpy.errors import DarknetError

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
        video.codec_context.width, video.codec_context.height = 64, 48
        audio.codec_context.layout = "mono"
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
    assert "1 frame could not be read" in caplog.text and "03.png" in caplog.text


@pytest.mark.parametrize(
    ("source", "name", "numbers"),
    [
        ("in/%06d.png", "in/{:06d}.png", range(100, 105)),
        ("in/%06d.png", "in/{:06d}.png", range(0, 25, 5)),
        ("in/[a] 5%% %d.png", "in/[a] 5% {}.png", [1, 2, 10, 11, 1000]),
        ("in/%d/left.png", "in/{}/left.png", range(8, 13)),
        ("in", "in/é{}.png", range(8, 13)),
        ("in/", "in/img1/{}.PNG", range(8, 13)),
    ],
)
def test_images_are_frames_in_the_order_of_their_numbers(source, name, numbers, caplog):
    for place, number in enumerate(numbers):
        Path(name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        write_image(name.format(number), numbered(place))
        Path(name.format(number)).with_suffix(".txt").touch()
    assert [number_of(frame) for frame in read(source)] == [0, 1, 2, 3, 4]
    assert not caplog.text


def test_images_that_make_no_one_sequence_are_refused():
    for name in "in/a/001.png", "in/b/001.png":
        Path(name).parent.mkdir(parents=True)
        write_image(name, numbered(0))
    for source, message in ("in", "several folders"), ("in/a/%06d.png", r"001\.png: count its"):
        with pytest.raises(DarknetError, match=message):
            read(source)


def encode(path, ticks, codec="libx264", rate=30, tags=(), **settings):
    """Write a file as another program would, with frames at these multiples of 1 / rate."""
    import av

    with av.open(path, "w") as file:
        file.metadata.update(tags)
        stream = file.add_stream(codec, rate)
        for key, value in {"width": 64, "height": 48, **settings}.items():
            setattr(stream.codec_context, key, value)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def copied(source, path):
    """Write the source again as `demo` does, and return the copy's times by PyAV alone."""
    import av

    with VideoSource(source) as video, video_writer(path, video.peak_rate, video.size) as add:
        for frame in video.frames():
            add(frame.pixels, frame.time)
    with av.open(path) as file:
        times = np.array([frame.time for frame in file.decode(video=0)])
    return times - times[0]


@pytest.mark.parametrize(
    ("source", "result"),
    [("a.mkv", "b.mp4"), ("a.mp4", "b.avi"), ("a.mp4", "b.mkv"), ("a.mkv", "b.webm")],
)
@pytest.mark.parametrize(
    "ticks", [[0, 7, 14, 18, 50, *range(120, 150)], [*range(30), *range(2400, 2430)]], ids=len
)
def test_a_varying_rate_keeps_its_times(ticks, source, result, caplog):
    times = copied(encode(source, ticks, max_b_frames=0), result)
    assert times == pytest.approx(np.array(ticks) / 30, abs=0.002)
    assert len(read(result)) == len(ticks)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.h264", "libx264"), ("a.m1v", "mpeg1video"), ("a.avi", "libx264"), ("a.ts", "libx264")],
)
def test_a_steady_rate_stays_whatever_the_container(name, codec, caplog):
    assert copied(encode(name, range(20), codec, 50), "b.mp4") == pytest.approx(np.arange(20) / 50)
    assert not caplog.text


def test_a_trimmed_mp4_is_not_damaged(caplog):
    assert len(read(encode("a.mp4", range(-5, 20)))) == 20
    assert not caplog.text


def test_recordings_that_were_joined_play_one_after_the_other():
    starts = 9000, 0, 5000
    parts = (encode("a.ts", range(at, at + 10), max_b_frames=0) for at in starts)
    Path("all.ts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    assert copied("all.ts", "b.mp4") == pytest.approx(np.arange(30) / 30)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("aspect", "shape"), [("2", (48, 128)), ("8/9", (54, 64))])
def test_pixels_are_made_square(name, aspect, shape):
    (frame, _) = read(encode(name, [0, 1], sample_aspect_ratio=Fraction(aspect)))
    assert frame.shape[:2] == shape


def test_a_tag_that_is_not_utf8_is_no_fault():
    content = Path(encode("a.mp4", [0, 1], tags={"title": "Kxche"})).read_bytes()
    Path("a.mp4").write_bytes(content.replace(b"Kxche", b"K\xfcche"))
    assert len(read("a.mp4")) == 2


def test_only_damage_is_called_damage(monkeypatch):
    import av

    content = Path(write("a.avi", [numbered(0)])).read_bytes()
    Path("rare.avi").write_bytes(content.replace(b"DIVX", b"ZZZZ"))
    with pytest.raises(DarknetError, match="does not read this kind"):
        read("rare.avi")
    Path("text.mp4").write_text("no video")
    with pytest.raises(DarknetError, match="damaged, or no video"):
        read("text.mp4")

    def fail_with(error):
        monkeypatch.setattr(av, "open", lambda *_, **__: (_ for _ in ()).throw(error))

    fail_with(TypeError("an unexpected keyword"))
    with pytest.raises(TypeError, match="unexpected"):
        read("a.avi")
    fail_with(av.error.PermissionError(13, "Permission denied"))
    with pytest.raises(DarknetError, match=r"\(Permission denied\)\.$"):
        read("a.avi")


@pytest.mark.parametrize(
    ("matrix", "corner"),
    [
        ((0, 1, -1, 0), (0, -1)),  # as phones store portraits
        ((-1, 0, 0, -1), (-1, -1)),
        ((0, -1, 1, 0), (-1, 0)),
        ((-1, 0, 0, 1), (0, -1)),  # as a front camera does
        ((1, 0, 0, -1), (-1, 0)),
        ((0, 1, 1, 0), (0, 0)),
        ((0, -1, -1, 0), (-1, -1)),
    ],
    ids=str,
)
def test_phone_video_is_turned_and_mirrored(matrix, corner):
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
    write(name, [numbered(i) for i in range(400)])
    frames = read(f"{web_folder}/{name}")
    assert len(frames) == 400
    assert np.array_equal(frames, read(name))
    assert not caplog.text


def test_a_wrong_url_is_named_without_its_password(web_folder):
    with pytest.raises(DarknetError, match=r"me:\*\*\*@.*404.*Check the address") as raised:
        read(web_folder.replace("//", "//me:secret@") + "/missing.mp4")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("rtsp://me:SECRET@cam:554/a", "rtsp://me:***@cam:554/a"),
        ("rtsp://me:S/E?C#R@ET@cam/a", "rtsp://me:***@cam/a"),
        ("me:SECRET@cam/a", "me:***@cam/a"),
        ("rtsp://me@x.com:SECRET@cam/a", "rtsp://me@x.com:***@cam/a"),
        ("rtsp://me:123/45@cam/a", "rtsp://me:***@cam/a"),
        ("https://SECRET@cam/a", "https://***@cam/a"),
        ("http://cam/flv?channel=1&loginpas=SEC&RET", "http://cam/flv?channel=1&loginpas=***&***"),
        ("http://cam:81/a?u=me@home&p=SECRET", "http://cam:81/a?u=***&p=***"),
        (
            "rtsp://cam/user=me&password=SECRET&channel=1",
            "rtsp://cam/user=me&password=***&channel=1",
        ),
        ("rtspsrc user-pw='SEC RET' ! appsink", "rtspsrc user-pw=*** ! appsink"),
        ("rtsps://cam:7441/qWhZxTmKpLrVbNcd?enableSrtp", "rtsps://cam:7441/***?***"),
        ("https://cam/0f8e-4b1c-93ab5d07c2e1/live.m3u8", "https://cam/***/live.m3u8"),
        ("rtspsrc location=rtsp://cam/k3Jd9sLq0Zx4 ! x", "rtspsrc location=rtsp://cam/*** ! x"),
        ("rtsp://camera0123456789/h264Preview_01_main",) * 2,
        ("http://cam/surveillance/20260101120000.mp4",) * 2,
        ("rtsp://[::1]:554/stream1", "rtsp://[::1]:554/stream1"),
    ],
)
def test_secrets_are_hidden_wherever_cameras_take_them(given, shown):
    assert without_password(given) == shown


def playlist(parts, first=0, ended=True):
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", f"#EXT-X-MEDIA-SEQUENCE:{first}"]
    lines += [f"#EXTINF:1,\n{part}" for part in parts] + ["#EXT-X-ENDLIST"] * ended
    Path("new").write_text("\n".join(lines) + "\n")
    Path("new").replace("list.m3u8")


def test_certificates_are_verified_for_every_part(monkeypatch):
    encode("a.ts", range(10))
    names = [
        servers.certificate(*one) for one in (["ours"], ["other"], ["elsewhere", "DNS:a.test"])
    ]
    Path("trusted").write_text(Path("ours.crt").read_text() + Path("elsewhere.crt").read_text())
    monkeypatch.setenv("SSL_CERT_FILE", "trusted")
    with (
        servers.web_folder(names[0]) as ours,
        servers.web_folder(names[1]) as other,
        servers.web_folder(names[2]) as misnamed,
    ):
        playlist(["a.ts"])
        for path in "a.ts", "list.m3u8", "moved/here.m3u8":
            assert len(read(f"{ours}/{path}")) == 10
        playlist([f"{other}/a.ts"])
        for url in f"{other}/a.ts", f"{misnamed}/a.ts", f"{ours}/list.m3u8":
            with pytest.raises(DarknetError, match=r"certificate .* not trusted .* -insecure"):
                read(url)
            with VideoSource(url, insecure=True) as video:
                assert len(list(video)) == 10
        with pytest.raises(DarknetError, match="not trusted"):
            read(other.replace("https", "rtsps"))


def test_a_live_playlist_gives_all_of_each_burst(web_folder, caplog):
    parts = [encode(f"{n}.ts", range(10 * n, 10 * n + 10), rate=10) for n in range(9)]
    playlist(parts[:6], ended=False)
    with VideoSource(f"{web_folder}/list.m3u8") as video:
        playlist(parts[3:], first=3)
        frames = list(video.frames())
        assert video.live
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 10)
    assert not caplog.text


def test_a_reader_that_is_too_slow_for_a_live_playlist_catches_up(web_folder):
    parts = [encode(f"{n}.ts", range(25 * n, 25 * n + 25), rate=100) for n in range(4)]
    playlist(parts[:3], ended=False)
    with VideoSource(f"{web_folder}/list.m3u8") as video:
        playlist(parts)
        time.sleep(3.5)
        numbers = [frame.number for frame in video.frames() if not time.sleep(0.05)]
    assert numbers[-1] == 99 and len(numbers) < 60


def test_a_network_camera_drops_frames_and_its_silence_is_a_fault(monkeypatch):
    monkeypatch.setattr(video_opening, "TIMEOUT", 3)
    with servers.network_camera(numbered(5)) as (url, silent), VideoSource(url) as video:
        frames, before = video.frames(), -1
        while (frame := next(frames)).number == before + 1:
            before = frame.number
            time.sleep(0.1)
        assert number_of(frame.pixels) == 5
        silent.set()
        with pytest.raises(DarknetError, match="it has stopped answering"):
            list(frames)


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
