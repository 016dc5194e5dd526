"""CUDA graphs for CPU tensors, with the traits that make real ones easy to get wrong.

Capturing has no effect. A replay repeats the recorded ops on the recorded memory, with every number
that came from the host frozen, and reading a value on the host spoils the capture.
"""

import itertools
from contextlib import nullcontext
from unittest.mock import create_autospec

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from darknetpy.infer.backends import cuda_choice
from darknetpy.ops import convolution
from darknetpy.ops.cuda import graph as cuda_graph
from darknetpy.ops.cuda import layout


class Graph(TorchDispatchMode):
    capturing = False

    def capture_begin(self, pool, capture_error_mode):
        self.steps, self.overwritten, self.random_state = [], [], torch.get_rng_state()
        Graph.capturing = True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        Graph.capturing = False
        torch.set_rng_state(self.random_state)
        for tensor, values in reversed(self.overwritten):
            tensor.data.copy_(values)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError("operation not permitted when stream is capturing")
        kwargs, formal = kwargs or {}, func._schema.arguments
        given = dict(zip([one.name for one in formal], args, strict=False)) | kwargs
        written = [
            given.get(one.name) for one in formal if one.alias_info and one.alias_info.is_write
        ]
        self.overwritten += [(x, x.clone()) for x in tree_leaves(written) if x is not None]
        results = func(*args, **kwargs)
        self.steps.append((func, args, kwargs, results))
        return results

    @torch.inference_mode()
    def replay(self):
        for func, args, kwargs, results in self.steps:
            for old, new in zip(*map(tree_leaves, (results, func(*args, **kwargs))), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def pretend_gpu(monkeypatch):
    """Replayers made from now on record on the CPU."""
    stream = create_autospec(torch.cuda.Stream, instance=True)
    event = create_autospec(torch.cuda.Event, instance=True)
    times = itertools.cycle([5, 3, 6, 1, 4, 7, 2])  # so that different ways win
    stand_ins = {
        "CUDAGraph": Graph,
        "is_current_stream_capturing": lambda: Graph.capturing,
        "graph_pool_handle": lambda: (0, 1),
        "Stream": lambda device: stream,
        "current_stream": lambda device=None: stream,
        "Event": lambda: event,
        "stream": nullcontext,
        "device": nullcontext,
        "get_rng_state": lambda device: torch.get_rng_state(),
        "set_rng_state": lambda state, device: torch.set_rng_state(state),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    for module in (cuda_choice, layout):
        monkeypatch.setattr(module, "device_seconds", lambda work: next(times))
    monkeypatch.setattr(cuda_graph, "has_graphs", lambda device: True)
    monkeypatch.setattr(convolution, "_is_one_op", lambda *_: False)  # which no GPU has
