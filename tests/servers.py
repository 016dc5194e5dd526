"""Commands that run in the background, and a camera for them to watch. All is on loopback."""

import http.server
import queue
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import pytest

from project import COMMAND, ENVIRONMENT, wait_until


class Background:
    """A command as a real process in the working folder, with all its output in a file."""

    def __init__(self, line, env=(), command=COMMAND, **options):
        self._log = Path("background.log").absolute()
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            environment = {**ENVIRONMENT, "DISPLAY": "", "WAYLAND_DISPLAY": "", **dict(env)}
            self.process = subprocess.Popen([*command, *line.split()], env=environment, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        def is_there():
            ended = self.process.poll() is not None
            met = self.output.count(text) >= times
            assert met or not ended, self.output[-3000:]
            return met

        wait_until(is_there)

    def finish(self):
        """Return the exit status."""
        status = self.process.wait(300)
        assert "Traceback" not in self.output, self.output[-3000:]
        return status


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def certificate(name, host="IP:127.0.0.1"):
    """Make a self-signed NAME.crt, with NAME.key, in the working folder."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
    words = (
        f"openssl req -x509 {key} -subj /CN={name} -addext subjectAltName={host} -out {name}.crt"
    )
    subprocess.run(words.split(), check=True, capture_output=True)
    return name


@contextmanager
def web_server(handler, tls=None):
    """Give its HOST:PORT. `tls` names a certificate."""
    handler.log_message = lambda *_: None
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(f"{tls}.crt", f"{tls}.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def web_folder(tls=None):
    """Give the URL of the working folder, on a server that cannot seek in a file."""

    class Files(http.server.SimpleHTTPRequestHandler):
        def handle(self):
            with suppress(OSError):
                super().handle()

        def do_GET(self):
            if not self.path.startswith("/moved/"):
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", "/list.m3u8" if self.path.endswith("m3u8") else "/gone")
            return self.end_headers()

    with web_server(Files, tls) as address:
        yield f"http{'s' * bool(tls)}://{address}"


@contextmanager
def network_camera(rgb):
    """Give the URL of an MJPEG camera that films one picture, and an event that silences it."""
    jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
    silent, ended = threading.Event(), threading.Event()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                while not ended.wait(0.01):
                    if not silent.is_set():
                        self.wfile.write(head + jpeg + b"\r\n")

    with web_server(Camera) as address:
        try:
            yield f"http://{address}/video", silent
        finally:
            ended.set()


@contextmanager
def post_receiver(status=lambda: 200):
    """Give its HOST:PORT, and a queue of each POST's path, headers and text."""
    posts = queue.Queue()

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            text = self.rfile.read(int(self.headers["Content-Length"])).decode()
            posts.put((self.path, self.headers, text))
            with suppress(OSError):
                self.send_response(status())
                self.end_headers()

    with web_server(Receiver) as address:
        yield address, posts
