"""Darknet's `-mjpeg_port` and `-json_port`. The job only hands frames over, and never waits.

They use plain sockets, as Darknet's do: its clients need send no request, which no HTTP server
allows. So they also work in every installation.
"""

from __future__ import annotations

import functools
import logging
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import cv2

from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError
from darknetpy.formats.growing import JsonArray
from darknetpy.serving.addresses import (
    FOREIGN_HOST,
    LOOPBACK,
    is_foreign,
    is_loopback,
    listen_on,
    url_of,
    who_can_reach,
)

logger = logging.getLogger(__name__)

Item = Callable[[], bytes]  # made by the first client that sends it, and not by the job
Write = Callable[[bytes], object]
Kind = TypeVar("Kind", bound="Stream")

MAX_CLIENTS = 32
_STALL = 30.0  # seconds for which a client may take nothing before it is dropped
_GOODBYE = 1.0  # seconds at the end for the clients to get the rest
_IDLE = 1.0  # seconds without news after which a client's thread wakes
_REQUEST_WAIT = 0.5  # seconds for a request's headers, after which the stream is sent without
_LONGEST_REQUEST = 1 << 16
_HOST = re.compile(rb"(?i)\nhost:([^\r\n]*)")


@dataclass(eq=False)
class _Client:
    connection: socket.socket
    backlog: deque[Item]
    request: bytes = b""  # as much of it as has come
    dropped: bool = False

    @property
    def has_asked(self) -> bool:
        return b"\n\r\n" in self.request or b"\n\n" in self.request

    def listen(self, seconds: float) -> bool:
        """Add what the client sends within so long to its request. Return whether any came."""
        received = b""
        self.connection.settimeout(seconds)
        with suppress(TimeoutError, BlockingIOError):
            received = self.connection.recv(_LONGEST_REQUEST)
        self.connection.settimeout(_STALL)
        self.request = (self.request + received)[:_LONGEST_REQUEST]
        return bool(received)


class Stream:
    """Sends what is published to every client, on a thread and from a backlog for each."""

    title: str
    content_type: str
    backlog: int  # past so many waiting items, a slow client loses the oldest

    def __init__(self, address: str, port: int) -> None:
        self._changed = threading.Condition()
        self._clients: list[_Client] = []
        self._first: list[Item] = []  # what a client gets on joining
        self._ended = False
        self._listener = listen_on(address, port)
        self._address, self.port = self._listener.getsockname()[:2]
        self.url = url_of(self._address, self.port)
        self.note = f"{self.title} is at {self.url} ({who_can_reach(self._address)})."
        self._acceptor = threading.Thread(target=self._accept, name="stream", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._clients, _GOODBYE)
        self._acceptor.join()

    def _publish(self, item: Item) -> None:
        with self._changed:
            for client in self._clients:
                client.backlog.append(item)
            self._changed.notify_all()

    def _send(self, items: Iterator[bytes | None], write: Write) -> None:
        """Write the body of the answer. An item is None when there has been none for a while."""
        raise NotImplementedError

    def _accept(self) -> None:
        """Clients are counted here, so that no number of them uses up the job's descriptors."""
        with self._listener as listener:
            listener.settimeout(0.1)
            while not self._ended:
                try:
                    connection = listener.accept()[0]
                except TimeoutError:
                    continue
                except OSError:  # as when the descriptors have run out
                    time.sleep(0.1)
                    continue
                if client := self._admit(connection):
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()
                    continue
                with connection, suppress(OSError):
                    _Client(connection, deque()).listen(0.05)  # unread, it would reset the answer
                    connection.sendall(_refusal(503, f"The limit is {MAX_CLIENTS} clients"))

    def _admit(self, connection: socket.socket) -> _Client | None:
        """When all places are taken, the newest client that has sent no request gives way."""
        with self._changed:
            silent = [client for client in self._clients if not client.has_asked]
            if silent and len(self._clients) >= MAX_CLIENTS:
                silent[-1].dropped = True
                with suppress(OSError):
                    silent[-1].connection.shutdown(socket.SHUT_RDWR)
                self._changed.notify_all()
                self._changed.wait_for(lambda: len(self._clients) < MAX_CLIENTS, _GOODBYE)
            if len(self._clients) >= MAX_CLIENTS:
                return None
            self._clients.append(_Client(connection, deque(self._first, self.backlog)))
            return self._clients[-1]

    def _serve(self, client: _Client) -> None:
        with client.connection as connection:
            with suppress(OSError):  # the client has gone
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._answer(client)
            with self._changed:
                self._clients.remove(client)
                self._changed.notify_all()

    def _answer(self, client: _Client) -> None:
        """Darknet answers any path. Only a browser's search for an icon is turned away."""
        deadline, write = time.monotonic() + _REQUEST_WAIT, client.connection.sendall
        while not client.has_asked and (left := deadline - time.monotonic()) > 0:
            if not client.listen(left):
                break
        if self._is_foreign(client):
            write(_refusal(403, f"Forbidden: {FOREIGN_HOST}"))
        elif client.request.startswith(b"GET /favicon.ico "):
            write(_refusal(404, "Not Found"))
        elif is_loopback(self._address) and not client.has_asked:
            # This may be a connection that a browser opened ahead, for a page of any host. A
            # browser shows nobody a redirect's body, and asks again. Plain sockets just read on.
            write(_head(307, "Temporary Redirect", self.content_type, "Location: /\r\n"))
            self._send(self._items(client), write)
        else:
            write(_head(200, "OK", self.content_type))
            self._send(self._items(client), write)

    def _is_foreign(self, client: _Client) -> bool:
        host = _HOST.search(client.request)
        return bool(host and is_foreign(host[1].decode("latin-1"), self._address))

    def _items(self, client: _Client) -> Iterator[bytes | None]:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: client.backlog or client.dropped or self._ended, _IDLE
                )
                item = client.backlog.popleft() if client.backlog else None
            # A request may come late, as on a connection that a browser opened ahead.
            if client.dropped or (client.listen(0) and self._is_foreign(client)):
                raise ConnectionAbortedError
            if self._ended and not (item or client.backlog):
                return
            yield item() if item else None


def _head(status: int, reason: str, content_type: str, more: str = "") -> bytes:
    return (
        f"HTTP/1.0 {status} {reason}\r\nContent-Type: {content_type}\r\n{more}"
        "Cache-Control: no-cache, no-store, private\r\nConnection: close\r\n\r\n"
    ).encode()


def _refusal(status: int, reason: str) -> bytes:
    return _head(status, reason, "text/plain") + f"{reason}.\n".encode()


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
