"""A training step as a CUDA graph: small networks are otherwise bound by the time it takes to launch their kernels."""

import gc
from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor

STEPS_BEFORE_CAPTURE = 3
Step = Callable[[Mapping[str, Tensor]], None]


@cache
def _side_stream(card: int) -> torch.cuda.Stream:
    """One for all graphs, since torch keeps a workspace and freed memory for each stream that it has seen."""
    return torch.cuda.Stream(card)


class StepGraph:
    """Destroying a graph spoils another's capture, so it holds no reference to its owner and is freed by `close`."""

    def __init__(self) -> None:
        self._calls, self._stream = 0, _side_stream(torch.cuda.current_device())
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: dict[str, Tensor] = {}

    def run(self, step: Step, batch: Mapping[str, Tensor]) -> None:
        """One step. If it cannot be captured, as when it reads a value back from the card, steps stay plain."""
        self._calls += 1
        if self._calls <= STEPS_BEFORE_CAPTURE:  # real steps, which also fill every lazy table that a step reads
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == STEPS_BEFORE_CAPTURE + 1:
            self._capture(step, batch)
        if self._graph is None:
            step(batch)
            return
        for name, part in batch.items():
            self._inputs[name].copy_(part)
        self._graph.replay()

    def _capture(self, step: Step, batch: Mapping[str, Tensor]) -> None:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._inputs = {name: part.clone() for name, part in batch.items()}
        was_collecting = gc.isenabled()
        gc.disable()  # a family's own code may have left a graph in a cycle
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                step(self._inputs)
            self._graph = graph
        except RuntimeError:
            torch.cuda.set_stream(stream)  # a capture that fails as it ends leaves its stream current
        finally:
            if was_collecting:
                gc.enable()

    def close(self) -> None:
        self._graph, self._inputs = None, {}
