"""The HTTP service of `darknetpy serve`: POST /detect, GET /health and a page to try it on."""

from __future__ import annotations

import asyncio
import hmac
import logging
import socket
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from darknetpy import values
from darknetpy.errors import DarknetError
from darknetpy.results.visible import JSON_THRESHOLD, VisibleDetections
from darknetpy.serving.addresses import FOREIGN_HOST, is_foreign
from darknetpy.serving.batcher import Batcher
from darknetpy.serving.connections import Connections
from darknetpy.serving.uploads import Refusal, Upload, read_upload

logger = logging.getLogger(__name__)

MAX_REQUESTS = 64  # being received, waiting or running

_ROUTES = "there are POST /detect, POST /preview, GET /health and GET /"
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
        self._address = listener.getsockname()[0]
        page = resources.files("darknetpy.serving").joinpath("page.html").read_text("utf-8")
        self._page = page.replace("{{thresh}}", f"{defaults['thresh']:g}")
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

    def _complete(self, work: Coroutine[object, None, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        app = web.Application(middlewares=[_errors_as_json, self._guard])
        app.router.add_get("/", self._get_page)
        app.router.add_get("/health", self._get_health)
        app.router.add_post("/detect", self._detect)
        app.router.add_post("/preview", self._preview)
        self._runner = web.AppRunner(
            app, access_log=None, logger=_silent, auto_decompress=False, shutdown_timeout=2
        )
        await self._runner.setup()
        assert self._runner.server
        self._connections = Connections(self._listener, self._runner.server)

    async def _stop(self) -> None:
        self._stopping = True
        await self._connections.stop_accepting()
        # aiohttp's own shutdown stops reading, and so would lose the uploads that are under way.
        while self.in_progress:
            await asyncio.sleep(0.02)
        await self._runner.cleanup()
        # One may still wait for the body of a refused request, whose client has gone.
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        with self._connections.busy(request.transport):
            if is_foreign(request.headers.get("Host"), self._address):
                raise Refusal(403, FOREIGN_HOST)
            return await handler(request)

    async def _get_page(self, _: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html")

    async def _get_health(self, _: web.Request) -> web.Response:
        self._refuse_when_stopping()
        return web.json_response({"status": "ok", "in_progress": self.in_progress})

    async def _detect(self, request: web.Request) -> web.Response:
        self._check_token(request)
        thresh, nms = self._limits(request)
        async with self._upload(request) as upload:
            work = self._batcher.submit(upload.content, upload.pixels, thresh, nms)
            found = await asyncio.wrap_future(work)
        visible = VisibleDetections(found, self._names)
        return web.json_response(text=visible.json_line(1, upload.filename))

    async def _preview(self, request: web.Request) -> web.Response:
        """Browsers show no TIFF, and do not turn every format as we do."""
        self._check_token(request)
        async with self._upload(request) as upload:
            jpeg = await asyncio.wrap_future(self._batcher.preview(upload.content, upload.pixels))
        return web.Response(body=jpeg, content_type="image/jpeg")

    @asynccontextmanager
    async def _upload(self, request: web.Request) -> AsyncIterator[Upload]:
        """Give the request's image, and hold a place in the queue meanwhile."""
        self._refuse_when_stopping()
        if self.in_progress >= MAX_REQUESTS:
            raise Refusal(503, f"the queue is full, at {MAX_REQUESTS} requests: try again soon")
        self.in_progress += 1
        try:
            yield await read_upload(request)
        except DarknetError as error:
            raise Refusal(400, error.message) from None
        finally:
            self.in_progress -= 1
            self._batcher.note_upload()

    def _refuse_when_stopping(self) -> None:
        if self._stopping:
            raise Refusal(503, "the service is stopping")

    def _check_token(self, request: web.Request) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if not self._token:
            return
        if scheme.lower() != "bearer" or not (given := given.strip()):
            raise Refusal(401, "the token is missing: send `Authorization: Bearer TOKEN`")
        if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            raise Refusal(401, "the token is wrong")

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
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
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
