"""A trial's result does not depend on its companions."""

import msgspec
import pytest
import torch

import nightbridge as api
from nightbridge.search_space.family_file import read_family
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of
from nightbridge.trials import trainer
from nightbridge.trials.stack import Stack
from nightbridge.workers import messages
from nightbridge.workers.jobs import JobHandler
from tests.tools import sql, started, wait_for, workers_of, write_study
from tests.trials.conftest import DEVICES

NETWORK = """
import torch

class Network(torch.nn.Module):
    def __init__(self, config, steps, inputs, outputs):
        super().__init__()
        self.layer, self.config = torch.nn.Sequential({before}, torch.nn.Linear(inputs, outputs)), config

    def forward(self, tokens):
        x = tokens.mean(1)
        return self.layer({inputs})
"""
WRITTEN = {
    "plain": NETWORK.format(before="torch.nn.Dropout(0.3)", inputs="x"),
    "noisy": NETWORK.format(before="torch.nn.Identity()", inputs="x + self.training * torch.randn_like(x)"),
    "normed": NETWORK.format(before="torch.nn.BatchNorm1d(inputs)", inputs="x"),
    "nosy": NETWORK.format(before="torch.nn.Identity()", inputs="x.clamp(max=10 * self.config['lr'])"),
}
VARIED = [
    {"lr": 0.01, "epochs": 6, "loss": "cosine"},
    {"lr": 0.003, "epochs": 3, "optimiser": "sgd", "schedule": "constant", "target": "single"},
    {"lr": 0.02, "epochs": 9, "patience": 1, "whiten": 0},
]


class Worker:
    def __init__(self, store, device="cpu"):
        study = register(settings_of({"features": store, "thresholds": {"t2v_r1": 0.5}, "llm": "none"}))
        written = [read_family(name, source, "user", trusted=True) for name, source in WRITTEN.items()]
        self.space = Space(DataShape(**study["facts"]["shape"]), None, written)
        self.handle = JobHandler().handle
        self.handle(
            msgspec.structs.replace(messages.Load.of(store, study["splits"], study["registration"]), device=device)
        )
        torch.set_flush_denormal(False)  # a worker turns it on for its process, and Hypothesis then draws no floats

    def trials(self, values):
        configs = [self.space.validate({"batch": 64} | each, widest=True) for each in values]
        sources = [messages.FamilySource.of(self.space.family_of(config)) for config in configs]
        return [messages.Trial(n, config, n, source=sources[n]) for n, config in enumerate(configs)]


@pytest.fixture(scope="module")
def worker(store):
    return Worker(store)


@pytest.fixture
def stacked_epochs(monkeypatch):
    """The size of the stack in each epoch that it completes."""
    sizes, epoch = [], Stack.epoch

    def counted(stack, number):
        losses = epoch(stack, number)
        sizes.append(len(losses))
        return losses

    monkeypatch.setattr(Stack, "epoch", counted)
    return sizes


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(trainer.Precision, "of", lambda device: trainer.Precision(torch.device(device), False))


def losses(result):
    return [point.loss or 0 for point in result.curve]


def assert_as_alone(worker, trials, rounding=1e-3):
    results = worker.handle(messages.Batch(trials)).results
    for trial in trials:
        alone, own = worker.handle(trial), results[trial.number]
        if isinstance(alone, messages.Failed):
            assert own.error == alone.error
            continue
        assert (own.ended, own.epoch) == (alone.ended, alone.epoch) and own.seconds > 0
        assert losses(own) == pytest.approx(losses(alone), rel=rounding)
        assert own.metrics["cosine"] == pytest.approx(alone.metrics["cosine"], abs=rounding)
    return results


@pytest.mark.filterwarnings("ignore:There is a performance drop")  # torch's fused attention, in float32 on a CPU
@pytest.mark.parametrize("family", ["linear", "mlp", "residual", "transformer", "context", "plain"])
def test_networks_of_one_shape_train_side_by_side_as_they_would_alone(worker, stacked_epochs, float32, family):
    shape = {"family": family} | ({} if family in ("linear", "plain") else {"width": 32})
    dropouts = [{} if family in ("linear", "plain") else {"dropout": rate} for rate in (0, 0.2, 0.5)]
    assert_as_alone(worker, worker.trials([shape | own | rate for own, rate in zip(VARIED, dropouts, strict=True)]))
    assert stacked_epochs[0] == 3 and stacked_epochs[-1] < 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["mlp", "transformer"])
def test_so_they_do_in_the_devices_own_precision(store, stacked_epochs, family, device):
    worker = Worker(store, device)
    shape = {"family": family, "width": 32, "dropout": 0, "epochs": 3, "start": "scratch"}
    assert_as_alone(worker, worker.trials([shape | {"lr": rate} for rate in (0.001, 0.003)]), rounding=0.03)
    assert stacked_epochs == [2, 2, 2]


@pytest.mark.parametrize("family", ["noisy", "normed", "nosy"])
def test_networks_that_cannot_be_stacked_train_one_at_a_time(worker, stacked_epochs, family):
    assert_as_alone(worker, worker.trials([{"family": family} | own for own in VARIED]))
    assert not stacked_epochs


def test_one_that_fails_fails_alone(worker, float32):
    linear = {"family": "linear", "epochs": 9}
    results = assert_as_alone(worker, worker.trials([linear, linear | {"lr": 1e9, "weight_decay": 100}, {}]))
    assert "not finite" in results[1].error and results[0].metrics and results[2].metrics


def test_a_paused_member_carries_on_alone(worker, float32):
    first, second = worker.trials([{"family": "linear", "epochs": 4, "lr": rate} for rate in (0.01, 0.001)])
    pausing = msgspec.structs.replace(first, limits=messages.Limits(pause_after=0))
    paused = worker.handle(messages.Batch([pausing, second])).results[0]
    resumed = worker.handle(msgspec.structs.replace(first, snapshot=paused.snapshot))
    assert len(paused.curve) == 2 and losses(resumed) == pytest.approx(losses(worker.handle(first)), rel=1e-3)


def test_no_trial_of_a_batch_is_lost_with_its_worker(store, tmp_path):
    space = {"family": "linear", "start": "scratch", "batch": 64, "epochs": 100, "patience": 100}
    study = write_study(tmp_path / "study.yaml", store, together=3, space=space, confirmation={"finalists": 0})
    run = tmp_path / "run"
    with started("run", study, "--dir", run, "--workers", 1, "--trials", 6) as process:
        wait_for(lambda: len(sql(run, "select 1 from trials where status = 'running'")) == 3)
        workers_of(process)[0].kill()
        output = process.communicate()[0]
    assert "A batch of 3 trials runs again" in output
    assert api.leaderboard(run)["status"].tolist() == ["complete"] * 6
