"""One suite for every family, objective and sampler."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.features.samplers import SAMPLERS
from nightbridge.search_space.declaration import FAMILIES, LOSSES, TRAINED
from nightbridge.trials import feature_cache as clips
from nightbridge.trials.stepping import Stepper
from nightbridge.trials.training import Limits, Training
from nightbridge.trials.translator import load_translator, to_bytes
from tests.tools import make_store
from tests.trials.conftest import bench_of

QUICK = {"variant": "vjepa2_a", "start": "scratch", "width": 32, "lr": 0.03, "batch": 64, "epochs": 12}
CASES = [{"family": family} for family in FAMILIES]
CASES += [{"family": "linear", "loss": loss} for loss in LOSSES]
CASES += [{"sampler": sampler} for sampler in SAMPLERS[1:]]
CASES += [{"family": "mlp", "gated": True, "target": "single"}, {"family": "residual", "per_token": True}]
CASES += [{"family": "linear", "optimiser": "sgd"}, {"family": "transformer", "blocks": 1, "start": "ridge"}]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def trained(bench, config, seed=0, **limits):
    training = Training(config, seed, bench.examples)
    return training.run(Limits(**limits), bench.score), training.translator


@pytest.mark.parametrize("values", CASES, ids=str)
def test_it_learns_repeats_exactly_and_survives_its_checkpoint(small, values):
    bench, space = small
    config = space.validate(QUICK | values, widest=True)
    progress, translator = trained(bench, config)
    vectors, bias = translator.embed(bench.pool.spans)
    assert bench.score(translator) > 0.35  # chance is 0.09
    assert not progress.curve or bench.score(translator) == progress.best

    weights = to_bytes(translator.tensors())
    assert weights == to_bytes(bench.fit(config, 0, progress.best_epoch).tensors())
    alone = load_translator(config, bench.clips, 16, weights).embed(bench.pool.spans[5:7])
    assert torch.allclose(alone[0], vectors[5:7], atol=1e-5)
    assert torch.allclose(alone[1], bias[5:7], atol=1e-5)


@pytest.fixture(scope="module")
def fused(store):
    return bench_of(store, inputs=["vjepa2", "clip"])


@given(st.integers(0, 10**6))
def test_any_configuration_of_the_fused_space_runs_and_loads(fused, seed):
    bench, space = fused
    config = space.draw(np.random.default_rng(seed), width=16, epochs=2)
    translator = trained(bench, config)[1]
    metrics = bench.metrics(translator)
    assert np.isfinite(list(metrics.values())).all()
    assert "clip_alone" in metrics
    assert bench.score(load_translator(config, bench.clips, 16, to_bytes(translator.tensors()))) == metrics["t2v_mean"]


@pytest.mark.parametrize("family", TRAINED)
def test_pausing_after_every_epoch_changes_nothing(small, family):
    bench, space = small
    config, snapshot = space.validate(QUICK | {"family": family, "epochs": 4, "bank": "balanced"}, widest=True), None
    for _ in range(3):
        training = Training(config, 0, bench.examples, snapshot)
        assert training.run(Limits(pause_after=0), bench.score).ended is None
        snapshot = training.snapshot()
    training = Training(config, 0, bench.examples, snapshot)
    progress, translator = trained(bench, config)
    assert training.run(Limits(), bench.score) == progress
    assert to_bytes(training.translator.tensors()) == to_bytes(translator.tensors())


def test_why_training_ends(small):
    bench, space = small
    config = space.validate(QUICK | {"family": "linear", "epochs": 500, "patience": 3}, widest=True)
    progress = trained(bench, config)[0]
    assert (progress.ended, progress.epoch) == ("no better score", progress.best_epoch + 3)
    progress = trained(bench, config, bars=[[2, 0.99]])[0]
    assert (progress.ended, progress.epoch) == ("pruned", 2)
    assert trained(bench, config, seconds=0)[0].ended == "time limit"


def test_identical_captions_are_never_negatives(tmp_path):
    store = make_store(tmp_path / "store", captions=2)
    text, table = np.load(store / "clip_captions.npy"), (store / "captions.csv").read_text()
    text[2] = text[0]
    np.save(store / "clip_captions.npy", text)
    (store / "captions.csv").write_text(table.replace("caption 0 of v00001", "Caption 0 of v00000"))
    bench, space = bench_of(store)
    training = Training(space.validate({"family": "linear", "target": "single"}), 0, bench.examples)
    rows, captions = torch.tensor([0, 1, 2, 0]), torch.tensor([0, 3, 4, 1])
    negative = Stepper(training.translator, bench.examples)._negatives(rows, captions)
    assert negative.int().tolist() == [[0, 0, 1, 0], [1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 0]]


def test_streaming_gives_what_resident_features_give(small, store, monkeypatch):
    config = small[1].validate(QUICK | {"family": "transformer", "epochs": 2}, widest=True)
    expected = trained(small[0], config)[0]
    monkeypatch.setattr(clips, "CPU_RESIDENT_BYTES", 0)
    bench = bench_of(store)[0]
    assert trained(bench, config)[0] == expected
    assert not bench.clips.all_resident


@needs_cuda
@pytest.mark.parametrize("values", CASES, ids=str)
def test_cuda_agrees_with_the_cpu(small, store, values):
    config = small[1].validate(QUICK | values, widest=True)
    scores = [bench.score(trained(bench, config)[1]) for bench in (small[0], bench_of(store, device="cuda")[0])]
    assert scores[1] == pytest.approx(scores[0], abs=0.05 if "epochs" in config else 0.005)
