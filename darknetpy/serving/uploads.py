"""Takes the image out of a request, within the service's limits."""

from __future__ import annotations

import asyncio
import functools
import io
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from darknetpy.data.media.image_headers import read_header

MAX_BYTES = 32 << 20
MAX_PIXELS = 1 << 26
MAX_SECONDS = 30.0  # for a body to arrive, so that a stalled client gives its place back

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_HOW = "send the image file as the body, or as the one file of a form"


class Refusal(Exception):
    """A request that gets an error status, with its cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Upload(NamedTuple):
    content: bytes
    filename: str | None  # a form's name for it, which is only ever echoed
    pixels: int


async def read_upload(request: web.Request) -> Upload:
    """The image is judged by its header here, and is not decoded."""
    _check_bytes(request.content_length or 0)
    try:
        content, filename = await asyncio.wait_for(_read(request), MAX_SECONDS)
    except asyncio.TimeoutError:
        raise Refusal(408, f"the image took over {MAX_SECONDS:g} s to arrive") from None
    except (ValueError, AssertionError, HttpProcessingError, web.RequestPayloadError, OSError):
        raise Refusal(400, f"the body is cut short or malformed: {_HOW}") from None
    if not content:
        raise Refusal(400, f"there is no image: {_HOW}")
    # On a thread, since a header that is mostly padding takes seconds to walk.
    return Upload(content, filename, await asyncio.to_thread(_count_pixels, content))


def _count_pixels(content: bytes) -> int:
    header = read_header(io.BytesIO(content), _FORMATS)
    if not header:
        known = ", ".join(_FORMATS)
        raise Refusal(415, f"this is no image in a known format ({known}): {_HOW}")
    if header.pixels > MAX_PIXELS:
        raise Refusal(413, f"the image is over the limit of {MAX_PIXELS:,} pixels: scale it down")
    return header.pixels


async def _read(request: web.Request) -> tuple[bytes, str | None]:
    if request.content_type != "multipart/form-data":
        return await _gather(request, request.content.readany), None
    files = []
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader):
            raise ValueError("a form within a form")
        content = await _gather(request, functools.partial(part.read_chunk, 1 << 16))
        if part.filename is not None:
            files.append((content, part.filename))
        elif part.name in ("thresh", "nms"):
            raise Refusal(400, f"{part.name} goes in the query, as in /detect?{part.name}=0.5")
        if len(files) > 1:
            raise Refusal(400, "the form has several files: send one a request")
    return files[0] if files else (b"", None)


async def _gather(request: web.Request, read: Callable[[], Awaitable[bytes]]) -> bytes:
    chunks = []
    while chunk := await read():
        _check_bytes(request.content.total_bytes)  # a chunked body states no length
        chunks.append(chunk)
    return b"".join(chunks)


def _check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise Refusal(413, f"the body is over the limit of {MAX_BYTES >> 20} MiB")
