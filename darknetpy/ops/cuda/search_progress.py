"""Shows that a pass is moving while cuDNN times its algorithms, which can take minutes."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence

from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

logger = logging.getLogger(__name__)

LINE_SECONDS = 10


class SearchProgress(TorchDispatchMode):
    """Calls `beat` after each convolution of either pass, and now and then logs a line."""

    def __init__(self, size: str, beat: Callable[[], None]) -> None:
        super().__init__()
        self.size, self.beat = size, beat
        self._began, self._lines = time.monotonic(), 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        results = func(*args, **(kwargs or {}))
        if "convolution" in func._schema.name:
            self.beat()
            if (lines := int((time.monotonic() - self._began) / LINE_SECONDS)) > self._lines:
                self._lines, seconds = lines, lines * LINE_SECONDS
                logger.info("cuDNN is timing its algorithms for %s, once: %g s", self.size, seconds)
        return results
