"""`darknetpy serve`: its answers and refusals in this process, and its life as a real one."""

import http.client
import json
import re
import socket
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest

pytest.importorskip("aiohttp")

from servers import Background

from darknetpy.cli.commands.serve import warn_if_open
from darknetpy.infer.predict import RawDetections
from darknetpy.results.postprocess import PostprocessOptions
from darknetpy.serving import batcher, connections, service, uploads
from darknetpy.serving.addresses import listen_on
from darknetpy.serving.warm_up import warm_up
from project import wait_until


def encoded(level, suffix=".png"):
    return cv2.imencode(suffix, np.full((16, 16, 3), level, np.uint8))[1].tobytes()


def png_that_claims(width, height):
    content = encoded(0)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def form(*fields):
    """Return the body and headers for fields, each a disposition's parameters and a content."""
    head = b"--edge\r\nContent-Disposition: form-data; %s\r\n\r\n"
    parts = b"".join(head % names.encode() + content + b"\r\n" for names, content in fields)
    return parts + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def connection(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300))


def ask(port, body=None, headers=(), path="/detect", method="POST"):
    with connection(port) as client:
        client.request(method, path, body, dict(headers))
        return answer_on(client)


def answer_on(client):
    response = client.getresponse()
    assert response.headers["Content-Type"].startswith("application/json")
    return response.status, json.load(response)


def begin_upload(client, length, start=b""):
    client.putrequest("POST", "/detect")
    client.putheader("Content-Length", length)
    client.endheaders(start)


class Model:
    """Stands in for a Predictor. An image's one box has its grey level, in thousandths, as x."""

    def __init__(self):
        self.batches, self.may_run = [], threading.Event()
        self.may_run.set()

    def __call__(self, images, thresh, nms):
        self.batches.append((len(images), thresh, nms))
        assert self.may_run.wait(300)
        levels = [image[0, 0, 0] for image in images]
        if 13 in levels:
            raise ValueError("unlucky")
        return [
            RawDetections(np.array([[x / 1000, 0.5, 1, 1]]), np.ones(1), np.ones((1, 1)))
            for x in levels
        ]


def level_in(answer):
    status, frame = answer
    assert status == 200, frame
    return round(1000 * frame["objects"][0]["relative_coordinates"]["center_x"])


class Served:
    def __init__(self, stack):
        self.model, listener = Model(), listen_on("127.0.0.1", 0)
        self.port = listener.getsockname()[1]
        self.batcher = stack.enter_context(closing(batcher.Batcher(self.model, 3)))
        defaults = {"thresh": 0.25, "nms": 0.45}
        self.service = service.Service(listener, self.batcher, ["thing"], defaults)
        stack.enter_context(self.service)
        self.clients = stack.enter_context(ThreadPoolExecutor(16))
        stack.callback(self.model.may_run.set)

    def ask_while_busy(self, requests):
        """Return the futures of a first request, which blocks the model, and of the others."""
        self.model.may_run.clear()
        first = self.clients.submit(ask, self.port, encoded(0))
        wait_until(lambda: self.model.batches)
        others = [self.clients.submit(ask, self.port, body, path=path) for body, path in requests]
        wait_until(lambda: self.service.in_progress == 1 + len(others))
        return [first, *others]


@pytest.fixture
def served():
    with ExitStack() as stack:
        yield Served(stack)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".bmp", ".tif"])
def test_an_image_comes_as_the_body_or_in_a_form(served, suffix):
    image = encoded(128, suffix)
    assert level_in(ask(served.port, image)) == 128
    assert level_in(ask(served.port, iter([image[:20], image[20:]]))) == 128, "chunked"
    answer = ask(served.port, *form(('name="a"', b"b"), ('name="f"; filename="été.x"', image)))
    assert (level_in(answer), answer[1]["filename"]) == (128, "été.x")


FILE = 'name="f"; filename="a.png"', encoded(1)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
REFUSED = {
    "nothing": ([b""], 400, "there is no image"),
    "a path": ([__file__.encode()], 415, "no image in a known format"),
    "JSON": ([b'{"image": "a.png"}', {"Content-Type": "application/json"}], 415, "as the body"),
    "half a JPEG": ([cv2.imencode(".jpg", NOISE)[1].tobytes()[:2000]], 400, "truncated"),
    "half a PNG": ([cv2.imencode(".png", NOISE)[1].tobytes()[:2000]], 400, "truncated"),
    "many pixels": ([png_that_claims(8193, 8192)], 413, "67,108,864 pixels"),
    "very many pixels": ([png_that_claims(10**6, 10**6)], 413, "67,108,864 pixels"),
    "no file": (form(('name="f"', b"a.png")), 400, "there is no image"),
    "two files": (form(FILE, FILE), 400, "several files"),
    "thresh in a form": (form(FILE, ('name="thresh"', b"1")), 400, "goes in the query"),
    "half a form": ([form(FILE)[0][:-30], form()[1]], 400, "malformed"),
    "no boundary": ([b"x", {"Content-Type": "multipart/form-data"}], 400, "malformed"),
    "thresh": ([encoded(1), {}, "/detect?thresh=50"], 400, "thresh takes a number from 0 to 1"),
    "nms": ([encoded(1), {}, "/detect?nms=nan"], 400, "nms takes a number"),
    "another key": ([encoded(1), {}, "/detect?conf=1"], 400, "not 'conf'"),
    "a foreign host": ([encoded(1), {"Host": "rebound.test"}], 403, "DARKNETPY_HOSTS"),
    "a preview of no image": ([b"text", {}, "/preview"], 415, "no image"),
    "GET": ([None, {}, "/detect", "GET"], 405, "POST /detect"),
    "another path": ([None, {}, "/obj.data", "GET"], 404, "POST /detect"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_gets_its_cause(served, case):
    request, status, cause = REFUSED[case]
    answer = ask(served.port, *request)
    assert answer[0] == status
    assert cause in answer[1]["error"]
    assert level_in(ask(served.port, encoded(7))) == 7
    assert served.service.in_progress == 0


def test_too_many_bytes_are_refused_before_they_are_sent(served, monkeypatch):
    with connection(served.port) as client:
        begin_upload(client, uploads.MAX_BYTES + 1)
        assert answer_on(client) == (413, {"error": "the body is over the limit of 32 MiB"})
    monkeypatch.setattr(uploads, "MAX_BYTES", 1000)
    assert ask(served.port, iter([bytes(600)] * 2))[0] == 413, "chunked, so of no stated length"


def test_a_client_that_stalls_or_vanishes_gives_its_place_back(served, monkeypatch, caplog):
    with connection(served.port) as client:
        begin_upload(client, 1000, b"start")
        wait_until(lambda: served.service.in_progress == 1)
    wait_until(lambda: served.service.in_progress == 0)
    monkeypatch.setattr(uploads, "MAX_SECONDS", 0.05)
    with connection(served.port) as client:
        begin_upload(client, 1000, b"start")
        assert answer_on(client)[0] == 408
    assert not caplog.text


def test_requests_that_wait_run_together_and_each_gets_its_own_answer(served):
    paths = ["/detect"] * 10 + ["/detect?thresh=0,5&nms=0"] * 2
    answers = served.ask_while_busy([(encoded(20 + i), path) for i, path in enumerate(paths)])
    wait_until(lambda: len(served.batcher._ready) == 12)
    served.model.may_run.set()
    assert [level_in(one.result()) for one in answers] == [0, *range(20, 32)]
    usual = 0.25, 0.45
    assert sorted(served.model.batches) == [(1, *usual), (2, *usual), (2, 0.5, 0), (8, *usual)]


def test_a_full_queue_refuses_at_once(served, monkeypatch):
    monkeypatch.setattr(service, "MAX_REQUESTS", 3)
    answers = served.ask_while_busy([(encoded(1), "/detect")] * 2)
    status, answer = ask(served.port, encoded(1))
    assert (status, answer["error"]) == (503, "the queue is full, at 3 requests: try again soon")
    assert ask(served.port, path="/health", method="GET")[1]["in_progress"] == 3
    served.model.may_run.set()
    assert [level_in(one.result()) for one in answers] == [0, 1, 1]


def test_only_so_many_pixels_wait_decoded(served, monkeypatch):
    monkeypatch.setattr(batcher, "_DECODED_PIXELS", 3 * 16 * 16)
    answers = served.ask_while_busy([(encoded(1), "/detect")] * 8)
    served.model.may_run.set()
    assert [level_in(one.result()) for one in answers] == [0, *[1] * 8]
    assert max(served.model.batches)[0] <= 3


def test_the_service_outlives_a_failure_of_the_model(served, caplog):
    assert ask(served.port, encoded(13))[0] == 500
    assert "unlucky" in caplog.text
    assert level_in(ask(served.port, encoded(14))) == 14


def test_silent_connections_are_capped_and_keep_nobody_out(served, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 5)
    monkeypatch.setattr(connections, "FIRST_REQUEST", 300)
    with ExitStack() as stack:
        kept_alive = stack.enter_context(connection(served.port))
        kept_alive.request("POST", "/detect", encoded(5))
        assert level_in(answer_on(kept_alive)) == 5
        before = psutil.Process().num_fds()
        for _ in range(60):
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
        assert level_in(ask(served.port, encoded(6))) == 6
        assert psutil.Process().num_fds() - before <= 60 + 5
        kept_alive.request("POST", "/detect", encoded(7))
        assert level_in(answer_on(kept_alive)) == 7


def test_headers_have_a_deadline_and_a_request_that_has_begun_has_not(served, monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST", 1)
    (begun,) = served.ask_while_busy([])
    with socket.create_connection(("127.0.0.1", served.port), timeout=60) as slow:
        slow.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\n")
        assert slow.recv(100) == b""
    served.model.may_run.set()
    assert level_in(begun.result()) == 0


def test_an_idle_service_gives_freed_memory_back(served, monkeypatch):
    given_back = threading.Event()
    monkeypatch.setattr(batcher, "return_freed_memory", given_back.set)
    assert ask(served.port, b"no image")[0] == 415
    assert given_back.wait(60)


@pytest.mark.parametrize(
    ("tile", "fits", "largest"), [(False, 99, 8), (False, 3, 3), (True, 99, 16)]
)
def test_every_size_of_batch_is_warmed_up_on_the_thread_that_serves(tile, fits, largest):
    calls = []

    def predictor(images, *limits):
        if len(images) > fits:
            raise MemoryError
        calls.append((len(images), threading.get_ident(), limits))
        return [None] * len(images)

    predictor.channels, predictor.device = 3, SimpleNamespace(type="cuda")
    prepare = partial(warm_up, predictor, PostprocessOptions(tile=tile), 0.25)
    with closing(batcher.Batcher(predictor, 3, prepare)) as runner:
        warmed = list(calls)
        for _ in range(30):
            runner.submit(encoded(1), 256, 0.25, 0.45)
    assert [size for size, *_ in warmed] == sorted(3 * list(range(1, largest + 1)), reverse=True)
    assert sum(size for size, *_ in calls[len(warmed) :]) == 30
    assert set(calls) == set(warmed)


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_real_service_gives_what_detector_test_does_and_ends_well(cli, spots, scene):
    scene("a.png", red=[(0, 0)], blue=[(3, 2)])
    cli(f"detector test {spots} a.png -out r.json")
    (expected,) = json.loads(Path("r.json").read_text())
    image, token = Path("a.png").read_bytes(), {"Authorization": "Bearer s3cret"}
    with Background(f"serve {spots} -port 0", {"DARKNETPY_TOKEN": "s3cret"}) as run:
        run.wait_for("opens it to others")
        port = int(re.search(r"Serving at http://127\.0\.0\.1:(\d+)/", run.output)[1])
        body, headers = form(('name="image"; filename="a.png"', image))
        assert ask(port, body, headers | token) == (200, expected)
        assert ask(port, image, token, "/detect?thresh=1")[1]["objects"] == []
        assert "missing" in ask(port, image, path="/preview")[1]["error"]
        assert ask(port, image)[0] == 401
        wrong = ask(port, image, {"Authorization": "Bearer s3cre"})
        assert wrong == (401, {"error": "the token is wrong"})
        with connection(port) as client:
            client.request("POST", "/detect", image[:50], {"Content-Length": len(image), **token})
            wait_until(lambda: ask(port, path="/health", method="GET")[1]["in_progress"])
            run.process.terminate()
            wait_until(lambda: is_closed(port))
            client.send(image[50:])
            assert answer_on(client)[1]["objects"] == expected["objects"]
        assert run.finish() == 0


def test_faults_at_the_start(cli, spots):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        err = cli(f"serve {spots} -port {taken.getsockname()[1]}", status=1).err
    assert "another program has that port" in err
    assert "the token must be" in cli(f"serve {spots} -port 0 -token=", status=2).err


def test_an_open_service_without_a_token_is_warned_of(caplog):
    for address, token in ("127.0.0.1", None), ("::1", None), ("0.0.0.0", "s3cret"):
        warn_if_open(address, token)
    assert not caplog.text
    warn_if_open("0.0.0.0", None)
    assert "DARKNETPY_TOKEN" in caplog.text
