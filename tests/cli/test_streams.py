"""`-mjpeg_port`, `-json_port` and `-http_post_host`, against clients and receivers of our own."""

import http.server
import json
import re
import socket
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest
from servers import Background, free_port, network_camera, post_receiver, web_server

import darknetpy
from darknetpy.cli.output import frames as frames_module
from darknetpy.data.media.video_writing import video_writer
from darknetpy.serving import addresses, streams, webhook
from project import tiny_project


@pytest.fixture
def film(cli, scene):
    """Its second and fourth frames hold something."""
    with video_writer("in.avi", 25, (128, 64)) as add:
        for picture in scene(), scene(red=[(0, 0)], blue=[(2, 2)]), scene(), scene(blue=[(1, 1)]):
            add(picture)
    return "in.avi"


def connect(port):
    return urllib.request.urlopen(f"http://127.0.0.1:{port}/any/path", timeout=300)


def next_picture(stream):
    assert stream.readline() == b"--mjpegstream\r\n"
    assert stream.readline() == b"Content-Type: image/jpeg\r\n"
    length = int(stream.readline().removeprefix(b"Content-Length: "))
    assert stream.readline() == b"\r\n"
    jpeg = stream.read(length)
    assert stream.readline() == b"\r\n"
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def test_clients_join_a_run_and_get_darknets_streams(spots, scene):
    mjpeg_port, json_port = free_port(), free_port()
    flags = f"-mjpeg_port {mjpeg_port} -json_port {json_port} -json_file_output r.json"
    with (
        network_camera(scene(red=[(1, 1)])) as (camera, _),
        Background(f"detector demo {spots} {camera} {flags}") as run,
    ):
        run.wait_for("AVG_FPS", 3)
        assert f"http://127.0.0.1:{mjpeg_port}/ (for this machine only; -listen 0.0" in run.output
        with connect(mjpeg_port) as pictures:
            kind = "multipart/x-mixed-replace; boundary=mjpegstream"
            assert pictures.headers["Content-Type"] == kind
            assert "no-cache" in pictures.headers["Cache-Control"]
            picture = next_picture(pictures)
        assert picture.shape == (64, 128, 3)
        assert picture[29:33, 36:60].max(0).mean() > 80, "the box's lower edge is drawn"
        with connect(json_port) as frames:  # the first client has vanished meanwhile
            assert frames.headers["Content-Type"] == "application/json"
            assert not {"Content-Length", "Transfer-Encoding"} & set(frames.headers)
            run.wait_for("AVG_FPS", run.output.count("AVG_FPS") + 5)
            run.process.terminate()
            text = frames.read().decode()
        assert run.finish() == 143
    got, written = json.loads(text), json.loads(Path("r.json").read_text())
    assert 3 <= len(got) < len(written)
    assert got == written[-len(got) :]
    assert "}, \n{" in text


def test_a_slow_client_loses_old_frames_and_holds_up_nobody():
    with closing(streams.JsonStream("127.0.0.1", 0)) as stream, connect(stream.port) as slow:
        for number in range(5000):  # 50 MB, which no socket holds
            stream.publish(json.dumps({"id": number, "padding": "x" * 10_000}))
        with connect(stream.port) as other:
            stream.publish('{"id": 5000}')
            assert other.read(14) == b'[\n{"id": 5000}'
        threading.Thread(target=stream.close).start()
        numbers = [frame["id"] for frame in json.load(slow)]
    assert numbers == sorted(numbers)
    assert len(numbers) < 4000
    assert numbers[-1000:] == list(range(4001, 5001))


def test_clients_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(streams, "MAX_CLIENTS", 2)
    with closing(streams.MjpegStream("127.0.0.1", 0)) as stream, ExitStack() as stack:
        stream.publish(np.zeros((8, 8, 3), np.uint8))
        clients = [stack.enter_context(connect(stream.port)) for _ in range(2)]
        with pytest.raises(urllib.error.HTTPError, match=r"503.*2 clients"):
            connect(stream.port)
        assert next_picture(clients[0]).shape == (8, 8, 3)


def raw(stream, request=b""):
    connection = socket.create_connection(("127.0.0.1", stream.port), timeout=300)
    connection.sendall(request)
    with connection:
        return connection.makefile("rb")


@pytest.mark.parametrize("words", [b"", b"\n", b"GET /\r\n", b"GET / HTTP/1.0\r\n\r\n"])
def test_a_client_need_send_no_request(words):
    with closing(streams.JsonStream("127.0.0.1", 0)) as stream:
        client = raw(stream, words)
        assert client.readline().split()[1] == (b"200" if b"HTTP" in words else b"307")
        stream.publish('{"id": 1}')
    with client:
        assert json.loads(client.read().partition(b"\r\n\r\n")[2]) == [{"id": 1}]


def test_silent_connections_are_capped_and_keep_nobody_out(monkeypatch):
    monkeypatch.setattr(streams, "MAX_CLIENTS", 4)
    with closing(streams.MjpegStream("127.0.0.1", 0)) as stream, ExitStack() as stack:
        before = psutil.Process().num_fds()
        stream.publish(np.zeros((8, 8, 3), np.uint8))
        for _ in range(60):
            stack.enter_context(raw(stream))
        assert next_picture(stack.enter_context(connect(stream.port))).shape == (8, 8, 3)
        assert psutil.Process().num_fds() - before <= 61 + 4 + 1


def test_a_foreign_host_gets_no_picture():
    request = b"GET / HTTP/1.1\r\nHost: rebound.test:80\r\n\r\n"
    with closing(streams.MjpegStream("127.0.0.1", 0)) as stream:
        with socket.create_connection(("127.0.0.1", stream.port), timeout=300) as early:
            assert early.recv(1000).startswith(b"HTTP/1.0 307")
            early.sendall(request)
            stream.publish(np.zeros((8, 8, 3), np.uint8))
            assert early.recv(1000) == b""
        with raw(stream, request) as client:
            answer = client.read()
        assert answer.startswith(b"HTTP/1.0 403") and b"jpeg" not in answer


def test_a_long_path_cannot_push_the_host_out_of_sight():
    request = b"GET /%s HTTP/1.1\r\nHost: rebound.test\r\n\r\n" % (b"a" * 70_000)
    with closing(streams.MjpegStream("127.0.0.1", 0)) as stream, raw(stream, request) as client:
        assert client.readline().startswith(b"HTTP/1.0 307")


def test_which_hosts_are_foreign(monkeypatch):
    monkeypatch.setenv("DARKNETPY_HOSTS", "a.test, Proxy.test:443")
    for host in None, "localhost:9", "LOCALHOST.", "127.0.0.2", "[::1]:80", "proxy.test":
        assert not addresses.is_foreign(host, "127.0.0.1"), host
    for host in "", "b.test", "localhost.b.test", "127.0.0.1.b.test", "192.0.2.1", "[":
        assert addresses.is_foreign(host, "::1") and not addresses.is_foreign(host, "0.0.0.0")


def test_with_a_port_open_a_file_plays_at_its_own_rate(cli, spots, scene, monkeypatch):
    with video_writer("slow.mkv", 10, (128, 64)) as add:
        for seconds in 0, 100, 300:
            add(scene(), seconds)
    clock, sent = [0], []
    patched = SimpleNamespace(monotonic=lambda: sum(clock), sleep=clock.append)
    monkeypatch.setattr(frames_module, "time", patched)
    monkeypatch.setattr(streams.JsonStream, "publish", lambda *_: sent.append(sum(clock)))
    cli(f"detector demo {spots} slow.mkv")
    assert clock == [0]
    cli(f"detector demo {spots} slow.mkv -json_port {free_port()}")
    assert sent == pytest.approx([0, 100, 300])


@pytest.mark.parametrize(
    ("status", "elsewhere", "arrives"),
    [(301, False, True), (308, False, True), (302, False, False), (307, True, False)],
)
def test_a_redirected_post_arrives_whole_or_counts_as_lost(
    cli, spots, film, patient, status, elsewhere, arrives
):
    got = []

    class Moved(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/new":
                got.append((self.command, body[:4], "Authorization" in self.headers))
            self.send_response(200 if self.path == "/new" else status)
            self.send_header("Location", f"http://{other}/new" if elsewhere else "/new")
            self.end_headers()

        do_GET = do_POST

    with web_server(Moved) as other, web_server(Moved) as address:
        err = cli(f"detector demo {spots} {film} -http_post_host me:secret@{address}/old").err
    assert got == [("POST", b"blue", True)] * 2 * arrives
    assert ("redirects to" in err and "2 of 2 posts did not" in err) != arrives


def test_a_taken_port_is_a_warning(cli, spots, film):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        out, err = cli(f"detector demo {spots} {film} -mjpeg_port {port} -json_port -1")
    assert f"warning: The MJPEG stream is off: cannot listen on port {port}" in err
    assert "JSON stream" not in err
    assert out.count("AVG_FPS") == 4


def test_listen_chooses_the_address(cli, spots, film):
    port = free_port()
    err = cli(f"detector demo {spots} {film} -json_port {port} -listen 127.0.0.2").err
    assert f"The JSON stream is at http://127.0.0.2:{port}/" in err
    assert addresses.url_of("0.0.0.0", 80) == f"http://{socket.gethostname()}:80/"
    assert addresses.url_of("::1", 80) == "http://[::1]:80/"
    assert "open to all" in addresses.who_can_reach("0.0.0.0")


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine, a post may take longer than Darknet's three seconds."""
    monkeypatch.setattr(webhook, "_TIMEOUT", 300)


def test_each_frame_with_a_detection_is_posted(cli, spots, film, patient):
    with post_receiver() as (address, posts):
        cli(f"detector demo {spots} {film} -http_post_host {address}/hook?a=1")
    (path, headers, first), (_, _, second) = posts.queue
    assert (path, headers["Content-Type"]) == ("/hook?a=1", "text/plain")
    ending = r"\ntime:\n\w+ \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\nvideosource:\nin\.avi"
    assert re.fullmatch(rf"blue, id: 1\nred, id: 0\n{ending}", first)
    assert re.fullmatch(rf"blue, id: 1\n{ending}", second)


def test_with_a_time_limit_posting_ends_at_the_first_success(cli, spots, film, patient):
    with post_receiver() as (address, posts):
        url = f"http://me:p%40ss@{address}/Tür"
        cli(f"detector demo {spots} {film} -http_post_host {url} -time_limit_sec 600")
    ((path, headers, _),) = posts.queue
    assert (path, headers["Authorization"]) == ("/T%C3%BCr", "Basic bWU6cEBzcw==")


def test_failed_posts_are_warned_of_once_and_counted(cli, spots, film, patient):
    with post_receiver(status=lambda: 500) as (address, _):
        err = cli(f"detector demo {spots} {film} -http_post_host me:secret@{address}/secret").err
    assert err.count("failed (Internal Server Error)") == 1
    assert "2 of 2 posts did not reach" in err
    assert "secret" not in err


def test_a_receiver_that_hangs_does_not_hold_up_the_run(cli, spots, film, monkeypatch):
    monkeypatch.setattr(webhook, "_TIMEOUT", 0.1)
    released = threading.Event()
    with post_receiver(status=lambda: released.wait() and 200) as (address, _):
        out, err = cli(f"detector demo {spots} {film} -http_post_host {address}/hook")
        released.set()
    assert out.count("AVG_FPS") == 4
    assert "2 of 2 posts did not reach" in err


@pytest.mark.parametrize("text", ["file:///tmp/x", "ftp://127.0.0.1/x", "/path", "127.0.0.1:x/y"])
def test_only_web_addresses_are_taken_for_posts(text):
    with pytest.raises(ValueError, match="HOST/PATH"):
        addresses.post_url(text)


def test_training_streams_its_chart(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, max_batches=3))
    port, pictures = free_port(), []

    def watch(record):
        if record.get("iteration") == 2 and not pictures:
            with connect(port) as stream:
                pictures.append(next_picture(stream))

    darknetpy.train("obj.data", "net.cfg", gpus="cpu", mjpeg_port=port, quiet=True, callback=watch)
    assert pictures[0].shape == cv2.imread("chart.png").shape
    assert 0.8 < (pictures[0] > 240).mean() < 0.999, "a white page with lines on it"
    with pytest.raises(OSError, match="refused"):
        connect(port)
