"""The life of a CUDA graph, with torch's stubbed, so that it is checked where there is no card."""

import contextlib
import gc
import weakref
from unittest import mock

import pytest
import torch

from nightbridge.trials import trainer
from nightbridge.trials.cuda_graph import STEPS_BEFORE_CAPTURE, StepGraph
from nightbridge.trials.progress import Limits


class Graph:
    def __init__(self):
        self.replays = 0

    def replay(self):
        self.replays += 1


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are alive. Nothing frees a reference cycle meanwhile."""
    alive = weakref.WeakSet()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: alive.add(graph := Graph()) or graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: contextlib.nullcontext())
    for name in ("Stream", "stream", "current_stream", "set_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    gc.disable()
    yield alive
    gc.enable()


@pytest.mark.parametrize("ending", ["last epoch", "pause", "failure"])
def test_a_graph_is_freed_when_its_trial_ends(small, graphs, monkeypatch, ending):
    original, seen = trainer.Trainer.__init__, []

    def with_graph(self, *arguments):
        original(self, *arguments)
        self._graph = StepGraph()

    def score(_):
        seen.append(len(graphs))
        if ending == "failure":
            raise FloatingPointError
        return 0.5

    monkeypatch.setattr(trainer.Trainer, "__init__", with_graph)
    training = small.training(small.config({"family": "linear", "start": "scratch", "batch": 16, "epochs": 2}))
    with contextlib.suppress(FloatingPointError):
        training.run(Limits(pause_after=0 if ending == "pause" else 1e9), score)
    assert (seen[0], len(graphs)) == (1, 0)


def test_a_failed_capture_falls_back_to_plain_steps(graphs, monkeypatch):
    def capture(*_, **__):
        tries.append(1)
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "graph", capture)
    graph, taken, tries = StepGraph(), [], []
    for number in range(STEPS_BEFORE_CAPTURE + 3):
        graph.run(lambda batch: taken.append(int(batch["rows"])), {"rows": torch.tensor(number)})
    assert taken == list(range(STEPS_BEFORE_CAPTURE + 3))
    assert len(tries) == 1
    assert not graphs
