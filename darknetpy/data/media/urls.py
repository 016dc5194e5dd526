"""A camera's address as it may be printed, logged or posted."""

from __future__ import annotations

import re

# Makers have dozens of names for a password, so a query keeps only values known to be harmless.
_HARMLESS = re.compile(r"(?i)(cam(era)?|channel|chn?|(sub)?(stream|type)|resolution|fps)=[\w.-]*")
_LOGIN = re.compile(
    r"(://[^/:?\[]*:|^[^/\\:@]{2,}:(?!//))(?!\d+(?:[/?](?![^/?]*@)|$)).*?@(?:[^/?]*@)?"
)
_TOKEN = re.compile(r"(?<=://)[^/:@?]+@(?![^/?]*@)")
# In a path, as XMEye's recorders have it, or in a GStreamer pipeline.
_NAMED = re.compile(r"""(?i)((?:pas+\w*|pwd?|token|secret|key|auth)=)("[^"]*"|'[^']*'|[^&\s]*)""")
# A part of a path that is too long or too mixed for a word, such as UniFi's key for a stream.
_RANDOM = re.compile(r"(?i)[a-z\d]{16}|(?=[a-z]{0,11}\d)(?=\d{0,11}[a-z])[a-z\d]{12}")
_URL_PATH = re.compile(r"(://[^/\s]*)(/\S*)")


def without_password(source: str) -> str:
    """Return a URL or a pipeline with `***` for whatever may be a secret."""
    source = _TOKEN.sub("***@", _LOGIN.sub(r"\1***@", source))
    address, mark, query = source.partition("?")
    fields = (
        field if _HARMLESS.fullmatch(field) else re.sub(r"(?s)^(\w+=)?.+", r"\1***", field)
        for field in query.split("&")
    )
    address = _URL_PATH.sub(_without_keys, _NAMED.sub(r"\1***", address))
    return address + mark + "&".join(fields)


def _without_keys(url: re.Match[str]) -> str:
    parts = ("***" if _RANDOM.search(part) else part for part in url[2].split("/"))
    return url[1] + "/".join(parts)
