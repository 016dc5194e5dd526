"""Opens a file or a URL with any PyAV that we admit, and verifies its server's certificate."""

from __future__ import annotations

import io
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from darknetpy.data.media.urls import without_password
from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    import ssl

    from av.container import InputContainer

TIMEOUT = 30.0  # seconds for a stream to open, and for which it may then be silent
_OPTIONS = {"rtsp_flags": "prefer_tcp", "reconnect": "1", "reconnect_delay_max": "4"}
_TLS_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
_WEB_ONLY = {"protocol_whitelist": "http,https,httpproxy,tls,tcp,crypto,data"}


class Opener:
    def __init__(self, source: str, insecure: bool) -> None:
        """With `insecure`, any certificate is accepted."""
        self._source, self._insecure = source, insecure
        self._options = dict(_OPTIONS)
        if "://" in source:
            self._options |= {"tls_verify": str(int(not insecure)), "ca_file": _authorities()}

    def open(self, copy: IO[bytes] | None = None) -> InputContainer:
        """Open the source, or a downloaded copy of it."""
        if copy:
            return self._open(copy, None, {})
        secure = self._source.lower().startswith("https://")
        if self._source.lower().startswith("rtsps://"):  # FFmpeg 7 ignores tls_verify there
            self._verify(self._source)
        if not (secure and re.search(r"(?i)\.m3u8?($|\?)", self._source)):
            file = self._open(self._source, None, self._options)
            if not (secure and file.format.name == "hls"):
                return file
            file.close()
        # FFmpeg does not pass its TLS options on to a playlist's parts, so each is fetched here.
        options = {"http_persistent": "0", "http_multiple": "0"}
        return self._open(self._redirected(), "hls", options, io_open=self._fetch)

    def download(self, url: str, file: IO[bytes], options: Mapping[str, str] = {}) -> None:
        """Copy the bytes behind a URL into a file, and rewind that."""
        with self._open(url, "data", {**options, **self._options}) as raw:
            file.writelines(bytes(packet) for packet in raw.demux())
        file.seek(0)

    def _fetch(self, url: str, _flags: int, options: Mapping[str, str]) -> IO[bytes]:
        self.download(url, part := io.BytesIO(), {**options, **_WEB_ONLY})
        return part

    def _open(
        self, source: str | IO[bytes], kind: str | None, options: dict[str, str], **more: object
    ) -> InputContainer:
        # Never before cv2: with PyAV's copy of libxcb loaded first, `cv2.imshow` hangs.
        import av

        if int(av.__version__.partition(".")[0]) < 19:  # from which on no tag can be refused
            more["metadata_errors"] = "ignore"
        timeout = (TIMEOUT, TIMEOUT) if "://" in self._source else None
        try:
            return av.open(source, "r", kind, options, timeout=timeout, **more)  # type: ignore
        except OSError:
            if isinstance(source, str):  # FFmpeg calls a bad certificate an input/output error
                self._verify(source.removeprefix("crypto+"))
            raise

    def _verify(self, url: str) -> None:
        """Raise if the URL's server has a certificate that is not to be trusted. Send nothing."""
        port = _TLS_PORTS.get(url.partition("://")[0].lower())
        if self._insecure or not port:
            return
        import ssl

        with suppress(OSError, ValueError):  # any other fault is FFmpeg's to name
            parts = urlsplit(url)
            with socket.create_connection((parts.hostname, parts.port or port), TIMEOUT) as plain:
                try:
                    self._context().wrap_socket(plain, server_hostname=parts.hostname).close()
                except ssl.SSLCertVerificationError as error:
                    raise DarknetError(
                        f"the certificate of {parts.hostname} is not trusted "
                        f"({error.verify_message.rstrip('.')}). If that is your own camera, pass "
                        "-insecure (insecure=True in Python) to accept any certificate.",
                        without_password(self._source),
                    ) from None

    def _redirected(self) -> str:
        """Return where the playlist really is, since its parts are named relative to that."""
        from http.client import HTTPException
        from urllib.request import urlopen

        if "@" not in urlsplit(self._source).netloc:  # urllib takes no login in a URL
            faults = suppress(OSError, ValueError, HTTPException)
            with faults, urlopen(self._source, None, TIMEOUT, context=self._context()) as answer:
                return str(answer.url)
        return self._source

    def _context(self) -> ssl.SSLContext:
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self._options["ca_file"])
        if self._insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def _authorities() -> str:
    """Return SSL_CERT_FILE or the system's list, else certifi's. PyAV's wheels bring none."""
    import ssl

    import certifi

    return os.fspath(ssl.get_default_verify_paths().cafile or certifi.where())
