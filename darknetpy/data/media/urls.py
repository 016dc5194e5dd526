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


def without_password(source: str) -> str:
    """Return a URL or a pipeline with `***` for whatever may be a secret."""
    source = _TOKEN.sub("***@", _LOGIN.sub(r"\1***@", source))
    address, mark, query = source.partition("?")
    fields = (
        field if _HARMLESS.fullmatch(field) else re.sub(r"(?s)^(\w+=)?.+", r"\1***", field)
        for field in query.split("&")
    )
    return _NAMED.sub(r"\1***", address) + mark + "&".join(fields)
