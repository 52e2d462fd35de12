"""One suite for every family, objective and sampler. Written families go through it too."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.features.samplers import SAMPLERS
from nightbridge.search_space.declaration import AFTER_THE_FIT, LOSSES
from nightbridge.search_space.family_file import built_in_families
from nightbridge.translators.layers import Dropout
from nightbridge.trials import feature_cache
from nightbridge.trials.progress import Limits
from nightbridge.trials.trainer import negatives
from nightbridge.trials.translator import to_bytes
from tests.families.files import write_families
from tests.tools import make_store
from tests.trials.conftest import DEVICES, Lab, needs_cuda

QUICK = {"variant": "vjepa2_a", "start": "scratch", "width": 32, "lr": 0.03, "batch": 64, "epochs": 12}
NETWORKS = [*(name for name, family in built_in_families().items() if family.is_network), "attention", "normed"]
CASES = [{"family": family} for family in dict.fromkeys([*built_in_families(), *NETWORKS, "shrunk"])]
CASES += [{"family": "linear", "loss": loss} for loss in LOSSES]
CASES += [{"sampler": sampler} for sampler in SAMPLERS[1:]]
CASES += [{"family": "mlp", "gated": True, "target": "single"}, {"family": "residual", "per_token": True}]
CASES += [{"family": "linear", "optimiser": "sgd"}, {"family": "transformer", "blocks": 1, "start": "ridge"}]
CASES += [{"refine": 10, "scale_targets": True}, {"family": "step_kernel", "stretch": 0.2, "sampler": "uniform"}]
CASES += [{"family": "attention", "start": "ridge", "sampler": "motion"}]


@pytest.fixture(scope="module")
def families(store):
    return write_families(store.parent)


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def lab(store, families, device):
    return Lab(store, device=device, families=families)


@pytest.mark.parametrize("values", CASES, ids=str)
def test_it_learns_repeats_exactly_and_survives_its_checkpoint(lab, values):
    config = lab.config(QUICK | values)
    progress, translator = lab.trained(config)
    vectors, bias = translator.embed(lab.gallery.spans)
    assert lab.score(translator) > 0.35  # chance is 0.09
    assert not progress.curve or lab.score(translator) == progress.best

    weights = to_bytes(translator.tensors())
    assert weights == to_bytes(lab.training(config).run_for(progress.best_epoch).tensors())
    alone = lab.translator(config, seed=1).load(weights).embed(lab.gallery.spans[5:7])
    assert torch.allclose(alone[0], vectors[5:7], atol=1e-4)
    assert torch.allclose(alone[1], bias[5:7], atol=1e-4)


@pytest.fixture(scope="module")
def fused(store, families, device):
    return Lab(store, device=device, inputs=["vjepa2", "clip"], families=families)


@given(st.integers(0, 10**6))
def test_any_configuration_of_the_fused_space_runs_and_loads(fused, seed):
    config = fused.space.draw(np.random.default_rng(seed), width=16, epochs=2, landmarks=64)
    translator = fused.trained(config)[1]
    metrics, _ = fused.evaluator.metrics(translator)
    assert np.isfinite(list(metrics.values())).all()
    assert "clip_alone" in metrics
    assert fused.score(fused.translator(config).load(to_bytes(translator.tensors()))) == metrics["t2v_mean"]


@pytest.mark.parametrize("appearance", ["trained", "untrained"])
@pytest.mark.parametrize("values", [{}, {"family": "mlp", "epochs": 2}, {"bank": "balanced", "refine": 10}], ids=str)
def test_a_translator_with_no_weight_is_credited_with_nothing(fused, appearance, values):
    metrics = fused.metrics(values | {"fusion": 0, "appearance": appearance})
    assert metrics["clip_alone"] == metrics["t2v_mean"]


def test_a_ridge_towards_the_captions_undoes_a_turn_of_clips_frames(tmp_path):
    store = make_store(tmp_path / "store", videos=300, noise=0.5)
    frames = np.load(store / "clip_frames.npy")
    np.save(store / "clip_frames.npy", frames + 1.5 * np.roll(frames, 1, 2))
    lab = Lab(store, inputs=["vjepa2", "clip"])
    without, with_ridge = (lab.metrics({"clip_ridge": share})["clip_alone"] for share in (0, 0.7))
    assert with_ridge > without + 0.1


def test_a_long_shot_does_not_outvote_a_short_one(tmp_path):
    store = make_store(tmp_path / "store", steps=8)
    frames = np.load(store / "clip_frames.npy")
    np.save(store / "clip_frames.npy", frames[:, [0] * 7 + [1]])
    lab = Lab(store, inputs=["vjepa2", "clip"])
    translator = lab.trained(lab.config({"clip_distinct": 100, "clip_centre": 0}))[1]
    shots = lab.features.tokens("clip_frames", lab.gallery.spans.video)[:, [0, 7]].sum(1)
    assert torch.cosine_similarity(translator.branches[1].vectors(lab.gallery.spans), shots).min() > 0.999


@given(st.integers(0, 10**6))
def test_a_shared_fit_is_the_fit_that_a_trial_would_make_itself(fused, seed):
    rng, closed_forms = np.random.default_rng(seed), ["ridge", "cca", "kernel", "step_kernel"]
    first, other = (fused.space.draw(rng, family=closed_forms[seed % 4], landmarks=64) for _ in range(2))
    one_more = rng.choice(sorted(other))
    second = fused.config(first | {name: other[name] for name in other if name in AFTER_THE_FIT or name == one_more})
    fused.trained(first)
    shared = to_bytes(fused.trained(second)[1].tensors())
    fused.features._fits.clear()
    assert to_bytes(fused.trained(second)[1].tensors()) == shared


def test_trials_that_differ_only_after_the_fit_fit_once(lab):
    states = [
        lab.trained(lab.config(values))[1].tensors()["parts.0.state.weight"]
        for values in ({"beta": 10}, {"bank": "none", "whiten": 0.3}, {"penalty": 2})
    ]
    assert states[0] is states[1] and not torch.equal(states[0], states[2])


def test_dropout_drops_each_unit_at_its_rate_and_independently():
    torch.manual_seed(0)
    masks = torch.stack([Dropout(0.25)(torch.ones(4, 8)).flatten() for _ in range(4000)])
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (masks.mean(0) - 1).abs().max() < 0.04
    assert (masks.T.corrcoef() - torch.eye(32)).abs().max() < 0.08


@pytest.mark.parametrize("family", NETWORKS)
def test_pausing_after_every_epoch_changes_nothing(lab, family):
    config, snapshot = lab.config(QUICK | {"family": family, "epochs": 4, "bank": "balanced"}), None
    for _ in range(3):
        training = lab.training(config, snapshot)
        assert training.run(Limits(pause_after=0), lab.score).ended is None
        snapshot = training.snapshot()
    training = lab.training(config, snapshot)
    progress, translator = lab.trained(config)
    assert training.run(Limits(), lab.score) == progress
    assert to_bytes(training.translator.tensors()) == to_bytes(translator.tensors())


@pytest.mark.parametrize("family", NETWORKS)
def test_a_network_that_starts_from_ridge_is_that_ridge_at_epoch_0(lab, family):
    network = lab.training(lab.config({"family": family, "start": "ridge", "width": 16})).run_for(0)
    ridge = lab.training(lab.config({})).run_for(0)
    assert torch.allclose(network.vectors(lab.gallery.spans), ridge.vectors(lab.gallery.spans), atol=1e-4)


def test_why_training_ends(lab):
    config = lab.config(QUICK | {"family": "linear", "epochs": 500, "patience": 3})
    progress = lab.trained(config)[0]
    assert (progress.ended, progress.epoch) == ("no better score", progress.best_epoch + 3)
    progress = lab.trained(config, pruning_thresholds=[(2, 0.99)])[0]
    assert (progress.ended, progress.epoch) == ("pruned", 2)
    assert lab.trained(config, seconds=0)[0].ended == "time limit"


def test_no_two_losses_train_the_same_weights(lab):
    """On unit vectors `mse` would be twice `cosine`, which Adam cannot tell from it."""
    weights = {}
    for loss in LOSSES:
        translator = lab.training(lab.config(QUICK | {"family": "linear", "loss": loss})).run_for(3)
        weights[loss] = translator.tensors()["parts.0.projection.weight"].flatten()
    distances = torch.pdist(torch.stack(list(weights.values())))
    assert distances.min() > 0.02 * weights["cosine"].norm()


def test_identical_captions_are_never_negatives(tmp_path):
    store = make_store(tmp_path / "store", captions=2)
    text, table = np.load(store / "clip_captions.npy"), (store / "captions.csv").read_text()
    text[2] = text[0]
    np.save(store / "clip_captions.npy", text)
    (store / "captions.csv").write_text(table.replace("caption 0 of v00001", "Caption 0 of v00000"))
    lab = Lab(store)
    config = lab.config({"family": "linear", "target": "single"})
    train = lab.translator(config).branches[0].training_data(lab.training_set)
    negative = negatives(train, config, torch.tensor([0, 1, 2, 0]), torch.tensor([0, 3, 4, 1]))
    assert negative.int().tolist() == [[0, 0, 1, 0], [1, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 0]]


def test_streaming_gives_what_resident_features_give(lab, store, monkeypatch):
    config = lab.config(QUICK | {"family": "transformer", "epochs": 2})
    expected = lab.trained(config)[0]
    monkeypatch.setattr(feature_cache, "CPU_RESIDENT_BYTES", 0)
    monkeypatch.setattr(feature_cache, "GPU_RESIDENT_SHARE", 0)
    streamed = Lab(store, device=lab.features.device)
    assert streamed.trained(config)[0] == expected
    assert not streamed.features.all_resident


def test_pooled_features_are_cached_however_many_videos_there_are(store, monkeypatch):
    monkeypatch.setattr(feature_cache, "CACHE_BYTES", 100)
    features = Lab(store).features
    assert features.pooled("vjepa2_a") is features.pooled("vjepa2_a")


@needs_cuda
@pytest.mark.parametrize("values", CASES, ids=str)
def test_cuda_agrees_with_the_cpu(store, families, values):
    labs = [Lab(store, device=device, families=families) for device in ("cpu", "cuda")]
    config = labs[0].config(QUICK | values)
    scores = [lab.score(lab.trained(config)[1]) for lab in labs]
    assert scores[1] == pytest.approx(scores[0], abs=0.05 if labs[0].space.family_of(config).is_network else 0.005)


def test_every_worker_fits_the_same_weights(tmp_path, device):
    """A GPU's atomic additions would sum a video's many captions in another order each time."""
    store = make_store(tmp_path / "store", captions=40)
    labs = [Lab(store, device=device) for _ in range(3)]
    assert len({to_bytes(lab.trained(lab.config({"refine": 10}))[1].tensors()) for lab in labs}) == 1
