"""Tries the run's largest demands before its first step, so that a shortage shows at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from darknetpy.data.stream import BATCHES_AHEAD, BatchRequest, Samples, blank_batch
from darknetpy.errors import DarknetError
from darknetpy.layers.net import Net
from darknetpy.model.spec import NetworkSpec
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.training.memory.budget import Budget
from darknetpy.training.step.step import Step
from darknetpy.training.step.uploads import Uploader


def with_subdivisions(net: Net, subdivisions: int) -> Net:
    return replace(net, subdivisions=subdivisions, mini_batch=net.batch // subdivisions)


class MemoryProbe:
    def __init__(
        self, spec: NetworkSpec, samples: Samples, budget: Budget, uploader: Uploader
    ) -> None:
        self.spec, self.samples, self.budget, self.uploader = spec, samples, budget, uploader
        self.replicas = budget.replicas
        # On a GPU the first pass loads cuDNN's kernels, and so leaves the second less room.
        self._passes = 2 if self.replicas.any(budget.device.type == "cuda") else 1
        self.size = samples.sizes()[-1]  # the largest

    def fitting_step(self, make_step: Callable[[Net], Step], fewest: int | None) -> Step:
        """The step for the cfg's subdivisions or, given `fewest`, for the first from there that
        fits. A cfg that does not fit is an error that names the value that would."""
        net = self.spec.net
        start = fewest or net.subdivisions
        for subdivisions in (n for n in range(start, net.batch + 1) if net.batch % n == 0):
            step = make_step(with_subdivisions(net, subdivisions))
            if not self.step_fits(step):
                continue
            if fewest or subdivisions == net.subdivisions:
                return step
            raise self._shortage(
                f"subdivisions={net.subdivisions}",
                f"set subdivisions={subdivisions}, which does, or add -auto_subdivisions",
            )
        raise self._shortage(
            f"even subdivisions={net.batch}",
            "lower the width and height, set random=0, or allow more memory",
        )

    def step_fits(self, step: Step) -> bool:
        return all(self.fits(partial(self._train, step)) for _ in range(self._passes))

    def fits(self, work: Callable[[], None]) -> bool:
        """Run the work under the memory cap, and return whether it fitted on every replica."""
        # The first backward pass would import this, and an import cannot fail cleanly at the cap.
        import torch.fx.experimental.symbolic_shapes  # noqa: F401

        short = False
        try:
            with self.budget.probing():
                work()
        except Exception as error:
            if not (short := is_out_of_memory(error)):
                raise
        return not self.replicas.any(short)

    def _train(self, step: Step) -> None:
        request = BatchRequest(range(max(len(step.split.indices(0)), 1)), self.size)
        channels = self.spec.net.shape.channels
        on_cpu = self.budget.device.type == "cpu"
        held = BATCHES_AHEAD + 2 if on_cpu else 1  # the loader's count against a CPU's memory
        batches = [blank_batch(self.samples, request, channels) for _ in range(held)]
        batches[0].images[: step.split.net.mini_batch].random_()
        batches[0].truths.zero_()
        step.probe_memory(self.uploader.reserve(batches[0]))
        step.beat()

    def _shortage(self, subject: str, remedy: str) -> DarknetError:
        width, height = self.size
        return self.spec.net_section.error(
            "subdivisions",
            f"training at {width}x{height} with batch={self.spec.net.batch} and {subject} "
            f"does not fit in {self.budget.describe()}: {remedy}",
        )
