"""Accepts the service's connections, so that silent ones can neither pile up nor block others."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

MAX_CONNECTIONS = 200  # macOS gives a process 256 descriptors
FIRST_REQUEST = 10.0  # seconds for a new connection's headers
NEXT_REQUEST = 75.0  # and for the next request's, on a connection that is kept alive


class Connections:
    """aiohttp's own site accepts without limit, and waits for a first request for ever."""

    def __init__(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._listener, self._protocol = listener, protocol
        self._loop = asyncio.get_running_loop()
        self._open: set[asyncio.Transport] = set()
        # Those that are in no request, the longest waiting first: True if it has never made one.
        self._waiting: dict[asyncio.Transport, tuple[bool, asyncio.TimerHandle]] = {}
        self._accepting = self._loop.create_task(self._accept())

    async def stop_accepting(self) -> None:
        self._accepting.cancel()
        with suppress(asyncio.CancelledError):
            await self._accepting
        self._listener.close()

    @contextmanager
    def busy(self, transport: asyncio.Transport | None) -> Iterator[None]:
        """Keep a connection for as long as its request is being answered."""
        if transport:
            self._stop_waiting(transport)
        try:
            yield
        finally:
            if transport and not transport.is_closing():
                self._wait(transport, is_new=False)

    async def _accept(self) -> None:
        self._listener.setblocking(False)
        while True:
            try:
                connection, _ = await self._loop.sock_accept(self._listener)
            except OSError:  # as when the descriptors have run out
                self._drop_one()
                await asyncio.sleep(0.01)
                continue
            for closed in [transport for transport in self._open if transport.is_closing()]:
                self._forget(closed)
            if len(self._open) >= MAX_CONNECTIONS:
                self._drop_one()
            with suppress(OSError):  # the client has gone
                transport, _ = await self._loop.connect_accepted_socket(self._protocol, connection)
                self._open.add(transport)
                self._wait(transport, is_new=True)

    def _drop_one(self) -> None:
        """Drop the connection that has waited longest, but a proven client's last."""
        if self._waiting:  # Most are, since few requests may be in progress.
            self._drop(max(self._waiting, key=lambda transport: self._waiting[transport][0]))

    def _wait(self, transport: asyncio.Transport, is_new: bool) -> None:
        self._stop_waiting(transport)
        seconds = FIRST_REQUEST if is_new else NEXT_REQUEST
        self._waiting[transport] = is_new, self._loop.call_later(seconds, self._drop, transport)

    def _stop_waiting(self, transport: asyncio.Transport) -> None:
        if transport in self._waiting:
            self._waiting.pop(transport)[1].cancel()

    def _drop(self, transport: asyncio.Transport) -> None:
        self._forget(transport)
        transport.abort()

    def _forget(self, transport: asyncio.Transport) -> None:
        self._stop_waiting(transport)
        self._open.discard(transport)
