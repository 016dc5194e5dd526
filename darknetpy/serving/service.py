"""The HTTP service of `darknetpy serve`: POST /detect, GET /health and a page to try it on."""

from __future__ import annotations

import asyncio
import hmac
import logging
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from importlib import resources
from typing import Any

from aiohttp import web

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.results.visible import JSON_THRESHOLD, VisibleDetections
from darknetpy.serving.batcher import Batcher
from darknetpy.serving.uploads import Refusal, read_upload

logger = logging.getLogger(__name__)

MAX_REQUESTS = 64  # being received, waiting or running

_ROUTES = "there are POST /detect, GET /health and GET /"
# aiohttp would log a traceback for each client that speaks no HTTP. Our own faults are logged here.
_silent = logging.Logger("aiohttp", logging.CRITICAL)


class Service:
    """A context manager that serves on a thread. Leaving it finishes the accepted requests."""

    def __init__(
        self,
        listener: socket.socket,
        batcher: Batcher,
        names: Sequence[str],
        defaults: dict[str, float],
        token: str | None = None,
    ) -> None:
        """`defaults` has `thresh` and `nms`."""
        self._listener, self._batcher, self._names = listener, batcher, names
        self._defaults, self._token = defaults, token
        self._page = resources.files("darknetpy.serving").joinpath("page.html").read_bytes()
        self.in_progress = 0
        self._stopping = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)

    def __enter__(self) -> Service:
        self._thread.start()
        self._complete(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self._complete(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _complete(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        app = web.Application(middlewares=[_errors_as_json])
        app.router.add_get("/", self._get_page)
        app.router.add_get("/health", self._get_health)
        app.router.add_post("/detect", self._detect)
        self._runner = web.AppRunner(
            app, access_log=None, logger=_silent, auto_decompress=False, shutdown_timeout=2
        )
        await self._runner.setup()
        self._site = web.SockSite(self._runner, self._listener, backlog=256)
        await self._site.start()

    async def _stop(self) -> None:
        self._stopping = True
        await self._site.stop()
        # aiohttp's own shutdown stops reading, and so would lose the uploads that are under way.
        while self.in_progress:
            await asyncio.sleep(0.02)
        await self._runner.cleanup()

    async def _get_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._page, content_type="text/html", charset="utf-8")

    async def _get_health(self, _: web.Request) -> web.Response:
        self._refuse_when_stopping()
        return web.json_response({"status": "ok", "in_progress": self.in_progress})

    async def _detect(self, request: web.Request) -> web.Response:
        self._check_token(request)
        thresh, nms = self._limits(request)
        self._refuse_when_stopping()
        if self.in_progress >= MAX_REQUESTS:
            raise Refusal(503, f"the queue is full, at {MAX_REQUESTS} requests: try again soon")
        self.in_progress += 1
        try:
            upload = await read_upload(request)
            work = self._batcher.submit(upload.content, upload.pixels, thresh, nms)
            found = await asyncio.wrap_future(work)
        except DarknetError as error:
            raise Refusal(400, error.message) from None
        finally:
            self.in_progress -= 1
        shown = VisibleDetections(found, self._names)
        return web.json_response(text=shown.json_line(1, upload.filename))

    def _refuse_when_stopping(self) -> None:
        if self._stopping:
            raise Refusal(503, "the service is stopping")

    def _check_token(self, request: web.Request) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
        ):
            raise Refusal(401, "the token is missing or wrong: send `Authorization: Bearer TOKEN`")

    def _limits(self, request: web.Request) -> tuple[float, float]:
        limits = dict(self._defaults)
        for key, text in request.query.items():
            if key not in limits:
                raise Refusal(400, f"the query takes thresh and nms, not {key[:40]!r}")
            try:
                limits[key] = values.checked(key, text, values.fraction)
            except DarknetError as error:
                raise Refusal(400, error.message) from None
        # The JSON has no lower scores anyway, and NMS over all boxes would hold up the others.
        return max(limits["thresh"], JSON_THRESHOLD), limits["nms"]


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    headers = {}
    try:
        return await handler(request)
    except Refusal as refusal:
        status, cause = refusal.status, str(refusal)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    except web.HTTPException as error:
        status, cause = error.status, f"{error.reason.lower()}: {_ROUTES}"
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
    except Exception as error:
        logger.error("A request failed: %s", error)
        status, cause = 500, "the service failed on this request; its log has the cause"
    return web.json_response({"error": cause}, status=status, headers=headers)
