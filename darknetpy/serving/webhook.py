"""Darknet's `-http_post_host`: a plain-text POST for a frame in which something was found."""

from __future__ import annotations

import base64
import http.client
import logging
import queue
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import quote, unquote, urljoin, urlsplit

from darknetpy.data.media.urls import without_password
from darknetpy.formats.printable import printable
from darknetpy.results.visible import VisibleDetections

logger = logging.getLogger(__name__)

_TIMEOUT = 3.0  # seconds, as in Darknet
_BACKLOG = 100
_MOST_REDIRECTS = 5


class Webhook:
    """Posts on a thread. Behind a slow receiver, the oldest messages are dropped."""

    def __init__(self, url: str, source: str, only_once: bool = False) -> None:
        """`source` names the video. With `only_once`, posting ends after the first success."""
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in parts[2:4])
        self._url = parts._replace(netloc=host, path=path, query=query).geturl()
        self._headers = {"Content-Type": "text/plain"}
        if login:
            self._headers["Authorization"] = f"Basic {_base64(unquote(login))}"
        self._name = without_password(f"{parts.scheme}://{parts.netloc}")  # a path may be a secret
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._source, self._only_once = source, only_once
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._offered = self._delivered = 0
        self._has_warned = False
        self._poster = threading.Thread(target=self._post_all, name="webhook", daemon=True)
        self._poster.start()

    def publish(self, visible: VisibleDetections) -> None:
        if not len(visible.scores) or (self._only_once and self._delivered):
            return
        class_ids = (visible.scores > 0).argmax(1).tolist()  # Darknet names a box's first class
        lines = "".join(f"{visible.names[class_id]}, id: {class_id}\n" for class_id in class_ids)
        now = time.strftime("%A %Y-%m-%d %H:%M:%S")
        if self._waiting.qsize() >= _BACKLOG:
            with suppress(queue.Empty):
                self._waiting.get_nowait()
        self._waiting.put(f"{lines}\ntime:\n{now}\nvideosource:\n{self._source}")
        self._offered += 1

    def close(self) -> None:
        self._waiting.put(None)
        self._poster.join(_TIMEOUT)
        missed = self._offered - self._delivered
        with suppress(queue.Empty):
            while self._waiting.get_nowait():
                pass
        self._waiting.put(None)
        if missed and not (self._only_once and self._delivered):
            logger.warning("%d of %d posts did not reach %s.", missed, self._offered, self._name)

    def _post_all(self) -> None:
        while (text := self._waiting.get()) and not (self._only_once and self._delivered):
            try:
                self._post(text.encode(errors="replace"))
                self._delivered += 1
            except (OSError, ValueError, http.client.HTTPException) as error:
                if not self._has_warned:
                    cause = getattr(error, "reason", error)
                    logger.warning("A post to %s failed (%s). The run goes on.", self._name, cause)
                self._has_warned = True

    def _post(self, body: bytes) -> None:
        """Post again after a redirect that allows it, but never to another server."""
        url = self._url
        for _ in range(_MOST_REDIRECTS):
            try:
                request = urllib.request.Request(url, body, self._headers)
                self._opener.open(request, timeout=_TIMEOUT).close()
                return
            except urllib.error.HTTPError as error:
                error.close()
                if not (300 <= error.code < 400 and "Location" in error.headers):
                    raise
                url = urljoin(url, error.headers["Location"])
                scheme, server = urlsplit(url)[:2]
                if error.code not in (301, 307, 308) or (scheme, server) != urlsplit(self._url)[:2]:
                    target = printable(without_password(url.partition("?")[0]))
                    raise ValueError(f"it redirects to {target}: give the final address") from None
        raise ValueError("it redirects again and again")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would send an empty GET instead, and with the password, to any server."""

    def redirect_request(self, *_: object) -> None:
        return None


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
