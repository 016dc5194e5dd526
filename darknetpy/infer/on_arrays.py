"""Goes when its callers use plans."""

from __future__ import annotations

from typing import Any

import numpy as np

from darknetpy.infer.backends.stages import to_host
from darknetpy.infer.graph import ROWS
from darknetpy.infer.plan import compile
from darknetpy.ops import host


class ops_for:
    def __init__(self, model: Any) -> None:
        self.model, self.plan = model, compile(model, model.spec.outputs, inputs=model.spec.outputs)
        self.to_device, self.batch, self.to_host = self.plan.upload, self.plan.stack, to_host

    def decode(self, context: Any, outputs: Any, frames: Any, threshold: float) -> Any:
        plan = compile(self.model, [ROWS], inputs=self.model.spec.outputs)
        hier = context.hier_thresh
        return plan(*outputs, frames=frames, threshold=threshold, hier_thresh=hier)[0]

    def head_output(self, context: Any, head: Any, x: Any) -> Any:
        return to_host(compile(self.model, [head.index], inputs=head.sources)(x)[0])

    def nms(self, rows: Any, limit: float, exponent: float) -> Any:
        return host.nms(to_host(rows), limit, exponent)

    def survivors(self, rows: Any, kept: Any) -> Any:
        where = np.nonzero(kept.max(-1) > 0)
        return where[0], to_host(rows)[where], kept[where]
