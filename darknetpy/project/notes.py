"""How `init` tells what it took and what it left out."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from darknetpy.formats.printable import printable

logger = logging.getLogger(__name__)

_EXAMPLES = 5


def with_examples(text: str, examples: Sequence[object]) -> str:
    lines = [text, *map(printable, examples[:_EXAMPLES])]
    if len(examples) > _EXAMPLES:
        lines.append(f"... and {len(examples) - _EXAMPLES:,} more")
    return "\n  ".join(lines)


def tell(text: str, examples: Sequence[object] = ()) -> None:
    logger.info("%s", with_examples(text, examples))


def warn(text: str, examples: Sequence[object] = ()) -> None:
    logger.warning("%s", with_examples(text, examples))
