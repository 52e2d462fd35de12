"""Steps as CUDA graphs. Where a test needs no card, torch's graphs are stubbed."""

import contextlib
import gc
import weakref
from unittest import mock

import pytest
import torch

from nightbridge.trials import cuda_graph, trainer
from nightbridge.trials.cuda_graph import STEPS_BEFORE_CAPTURE, StepGraph
from nightbridge.trials.progress import Limits
from nightbridge.trials.translator import to_bytes
from tests.families.files import write_families
from tests.trials.conftest import Lab, needs_cuda

NETWORK = """
import torch

class Network(torch.nn.Module):
    def __init__(self, config, steps, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(inputs, outputs))

    def forward(self, tokens):
        x = tokens.mean(1)
        return self.layer({})
"""
FORWARDS = {
    "plain": "x",
    "reads_back": "x if x.abs().max().item() > 0 else -x",
    "masks": "x[x.isfinite().all(1)]",
    "copies_in": "x * torch.tensor([1.0]).to(x.device)",
    "draws_on_the_cpu": "x + self.training * torch.randn(x.shape).to(x.device)",
    "draws_in_python": "x * (1 + self.training * __import__('random').random())",
}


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
    for name in ("stream", "current_stream", "current_device", "set_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    monkeypatch.setattr(cuda_graph, "_side_stream", mock.MagicMock())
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


@needs_cuda
@pytest.mark.parametrize("name", FORWARDS)
def test_on_cuda_a_graph_changes_no_weight_whatever_a_family_does(store, tmp_path, monkeypatch, name):
    lab = Lab(store, device="cuda", families=write_families(tmp_path, **{name: NETWORK.format(FORWARDS[name])}))
    configs = [lab.config({"family": each, "start": "scratch", "batch": 16}) for each in (name, "mlp")]
    with_graphs = [to_bytes(lab.training(config).run_for(3).tensors()) for config in configs]
    monkeypatch.setattr(trainer, "StepGraph", lambda: None)
    assert with_graphs == [to_bytes(lab.training(config).run_for(3).tensors()) for config in configs]
