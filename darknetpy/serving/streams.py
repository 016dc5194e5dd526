"""Darknet's `-mjpeg_port` and `-json_port`. The job only hands frames over, and never waits.

They use the standard library's server, so that Darknet's flags work in every installation.
"""

from __future__ import annotations

import functools
import logging
import socket
import socketserver
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

import cv2

from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError
from darknetpy.formats.growing import JsonArray
from darknetpy.serving.addresses import LOOPBACK, listen_on, url_of, who_can_reach

logger = logging.getLogger(__name__)

Item = Callable[[], bytes]  # made by the first client that sends it, and not by the job
Write = Callable[[bytes], object]
Kind = TypeVar("Kind", bound="Stream")

MAX_CLIENTS = 32
_STALL = 30.0  # seconds for which a client may take nothing before it is dropped
_GOODBYE = 1.0  # seconds at the end for the clients to get the rest
_IDLE = 1.0  # seconds without news after which a client's thread wakes


class Stream:
    """Sends what is published to every client, on a thread and from a backlog for each."""

    title: str
    content_type: str
    backlog: int  # past so many waiting items, a slow client loses the oldest

    def __init__(self, address: str, port: int) -> None:
        self._changed = threading.Condition()
        self._backlogs: dict[int, deque[Item]] = {}
        self._first: list[Item] = []  # what a client gets on joining
        self._ended = False
        self._server = _Server(listen_on(address, port), self)
        address, self.port = self._server.socket.getsockname()[:2]
        self.url = url_of(address, self.port)
        self.note = f"{self.title} is at {self.url} ({who_can_reach(address)})."
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        with self._changed:
            self._ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._backlogs, _GOODBYE)

    def _publish(self, item: Item) -> None:
        with self._changed:
            for backlog in self._backlogs.values():
                backlog.append(item)
            self._changed.notify_all()

    def _send(self, items: Iterator[bytes | None], write: Write) -> None:
        """Write the body of the answer. An item is None when there has been none for a while."""
        raise NotImplementedError

    def answer(self, request: BaseHTTPRequestHandler) -> None:
        with self._changed:
            backlog = deque(self._first, self.backlog)
            self._backlogs[id(request)] = backlog
            is_full = len(self._backlogs) > MAX_CLIENTS
        try:
            if is_full:
                return request.send_error(503, f"The limit is {MAX_CLIENTS} clients")
            request.send_response(200)
            request.send_header("Content-Type", self.content_type)
            request.send_header("Cache-Control", "no-cache, no-store, private")
            request.send_header("Connection", "close")
            request.end_headers()
            return self._send(self._items(backlog), request.wfile.write)
        finally:
            with self._changed:
                del self._backlogs[id(request)]
                self._changed.notify_all()

    def _items(self, backlog: deque[Item]) -> Iterator[bytes | None]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: backlog or self._ended, _IDLE)
                if self._ended and not backlog:
                    return
                item = backlog.popleft() if backlog else None
            yield item() if item else None


class MjpegStream(Stream):
    title = "The MJPEG stream"
    content_type = "multipart/x-mixed-replace; boundary=mjpegstream"
    backlog = 1

    def publish(self, rgb: Pixels, quality: int = 40) -> None:
        """The array must not change afterwards. The default quality is Darknet's."""

        @functools.cache
        def jpeg() -> bytes:
            bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
            return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()

        self._first = [jpeg]
        self._publish(jpeg)

    def _send(self, items: Iterator[bytes | None], write: Write) -> None:
        # A picture that stays is repeated, as browsers show one only when the next begins.
        head = b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
        jpeg = None
        for item in items:
            if jpeg := item or jpeg:
                write(head % len(jpeg) + jpeg + b"\r\n")


class JsonStream(Stream):
    title = "The JSON stream"
    content_type = "application/json"
    backlog = 1000

    def publish(self, frame: str) -> None:
        self._publish(frame.encode)

    def _send(self, items: Iterator[bytes | None], write: Write) -> None:
        array = JsonArray()
        for item in filter(None, items):
            write(array.piece(item.decode()).encode())
        write(array.end.encode())


@contextmanager
def open_stream(kind: type[Kind], address: str | None, port: int | None) -> Iterator[Kind | None]:
    """Give a stream and print its URL. Without a port, or if it is taken, give None."""
    stream = None
    if port and port > 0:  # scripts pass Darknet's default of -1
        try:
            stream = kind(address or LOOPBACK, port)
            logger.info("%s", stream.note)
        except DarknetError as error:
            logger.warning("%s is off: %s", kind.title, error)
    try:
        yield stream
    finally:
        if stream:
            stream.close()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, stream: Stream) -> None:
        socketserver.BaseServer.__init__(self, listener.getsockname()[:2], _Request)
        self.socket, self.stream = listener, stream


class _Request(BaseHTTPRequestHandler):
    server: _Server
    timeout = _STALL
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        """Darknet answers any path. Only a browser's search for an icon is turned away."""
        if self.path == "/favicon.ico":
            self.send_error(404)
        else:
            self.server.stream.answer(self)

    def log_message(self, *_: Any) -> None:
        pass
