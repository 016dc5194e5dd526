"""Where our servers listen and our posts go, and how to tell the user."""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from darknetpy.errors import DarknetError

LOOPBACK = "127.0.0.1"
FOREIGN_HOST = (
    "this server is for its own machine, and the request names another host. Behind a proxy, "
    "add that name to the variable DARKNETPY_HOSTS"
)


def listen_on(address: str, port: int) -> socket.socket:
    """Return a listening socket. Port 0 takes any that is free."""
    try:
        places = socket.getaddrinfo(address.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, place = min(places, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(place, family=family, backlog=256)
    except (OSError, UnicodeError) as error:
        cause = {
            errno.EADDRINUSE: "another program has that port. Choose another",
            errno.EACCES: "only root may use that port. Choose one above 1023",
        }.get(getattr(error, "errno", 0), "this machine has no such address. Check -listen")
        raise DarknetError(f"cannot listen on port {port} of {address}: {cause}.") from error


def is_loopback(address: str) -> bool:
    """Tell whether a numeric address can be reached from this machine only."""
    return ipaddress.ip_address(address).is_loopback


def is_foreign(host: str | None, address: str) -> bool:
    """Tell whether a server at this numeric address must refuse a request with this `Host`.

    A web page can point its own name at loopback, and its scripts may then read our answers.
    """
    if host is None or not is_loopback(address):  # browsers always send one
        return False
    allowed = os.environ.get("DARKNETPY_HOSTS", "").replace(",", " ").split()
    ours = {_host_name(name) for name in ("localhost", socket.gethostname(), *allowed)}
    if (name := _host_name(host)) and (name in ours or name.endswith(".localhost")):
        return False
    with suppress(ValueError):
        return not (is_loopback(name) or ipaddress.ip_address(name).is_unspecified)
    return True


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return (urlsplit(f"//{host.strip()}").hostname or "").rstrip(".")
    return ""


def url_of(address: str, port: int) -> str:
    """Return the URL at which a socket with this numeric address is found."""
    if ipaddress.ip_address(address).is_unspecified:
        return f"http://{socket.gethostname()}:{port}/"
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def who_can_reach(address: str) -> str:
    """Say who can connect, and how to change that."""
    if is_loopback(address):
        return "for this machine only; -listen 0.0.0.0 opens it to others"
    return "open to all who can reach this machine"


def post_url(text: str) -> str:
    """Return the URL for Darknet's HOST/PATH, or for a whole URL. Raises ValueError."""
    url = text if "://" in text else f"http://{text}"
    with suppress(ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and len(host.split()) == 1 and parts.port != 0:
            return url
    raise ValueError("HOST/PATH, or a URL that begins with http:// or https://")
