"""Videos without captions and stills, as every family learns from them."""

import numpy as np
import pandas as pd
import pytest
import torch

from nightbridge import blocks
from nightbridge.search_space.family_file import built_in_families
from nightbridge.translators.least_squares import centred
from tests.tools import make_store
from tests.trials.conftest import Lab

SIZES = {"videos": 600, "width": 96, "noise": 0.5}


def keep_rows(store, name, rows):
    np.save(store / f"{name}.npy", np.load(store / f"{name}.npy")[rows])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """One whose training videos have mostly lost their captions, and stills of those videos' first time steps."""
    folder = tmp_path_factory.mktemp("extras")
    store, stills = make_store(folder / "store", **SIZES), folder / "stills"
    videos, captions = pd.read_csv(store / "videos.csv"), pd.read_csv(store / "captions.csv")
    described = ((videos["split"] != "train") | (videos.index < 20)).to_numpy().repeat(3)
    captions[described].to_csv(store / "captions.csv", index=False)
    keep_rows(store, "clip_captions", described)
    stills.mkdir()
    pd.DataFrame({"video_id": "still of " + videos["video_id"], "source": videos["video_id"]}).to_csv(
        stills / "videos.csv", index=False
    )
    for name in ("vjepa2_a", "clip_frames"):
        np.save(stills / f"{name}.npy", np.load(store / f"{name}.npy")[:, :1])
    return store, stills


@pytest.fixture(scope="module")
def lab(stores):
    return Lab(stores[0], extra=[stores[1]])


@pytest.mark.parametrize("kind", ["unlabelled_weight", "still_weight"])
@pytest.mark.parametrize("family", built_in_families())
def test_every_family_gains_from_each_kind(lab, family, kind):
    values = {"family": family, "variant": "vjepa2_a", "start": "scratch", "width": 32, "lr": 0.01, "landmarks": 128}
    values |= {"unlabelled_weight": 0, "still_weight": 0, "epochs": 30 if kind == "still_weight" else 10}
    without, with_them = (lab.metrics(values | {kind: weight})["t2v_mean"] for weight in (0, 0.7))
    assert with_them > without + 0.03


def test_a_store_that_lacks_an_array_serves_the_variants_that_it_has(lab):
    for variant in ("vjepa2_b", "vjepa2_a+vjepa2_b"):
        assert lab.metrics({"variant": variant, "still_weight": 0}) == lab.metrics({"variant": variant})


def test_streamed_sums_equal_those_of_the_rows_themselves(stores, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2000)
    lab = Lab(stores[0], extra=[stores[1]])
    training = lab.translator(lab.config({"variant": "vjepa2_a"})).branches[0]
    train = training.fit(lab.training_set)
    assert [len(extra.tokens) for extra in train.extras] == [348, 360]  # of validation and test videos, none
    scatter = cross = 0
    for extra in train.extras:
        inputs = centred(extra.tokens.mean(1))
        scatter, cross = scatter + extra.weight * inputs.T @ inputs, cross + extra.weight * inputs.T @ extra.targets
    assert torch.allclose(train.extra_moments.scatter, scatter, atol=0.02)
    assert torch.allclose(train.extra_moments.cross, cross, atol=0.01)


@pytest.mark.parametrize("named", [True, False])
def test_extra_rows_with_the_test_captions_as_targets_change_no_score(stores, tmp_path, named):
    videos, captions = (pd.read_csv(stores[0] / f"{name}.csv") for name in ("videos", "captions"))
    rows = np.flatnonzero(captions["video_id"].isin(videos["video_id"][videos["split"] == "test"]))
    owners = pd.Index(videos["video_id"]).get_indexer(captions["video_id"].iloc[rows])
    table = pd.DataFrame({"video_id": [f"planted{row}" for row in rows], "source": captions["video_id"].iloc[rows]})
    table[["video_id", "source"] if named else ["video_id"]].to_csv(tmp_path / "videos.csv", index=False)
    np.save(tmp_path / "vjepa2_a.npy", np.load(stores[0] / "vjepa2_a.npy")[owners, :1])
    np.save(tmp_path / "clip_frames.npy", np.load(stores[0] / "clip_captions.npy")[rows, None])
    honest, planted = (Lab(stores[0], held="test", extra=extra) for extra in ([stores[1]], [stores[1], tmp_path]))
    assert planted.metrics({"variant": "vjepa2_a"}) == honest.metrics({"variant": "vjepa2_a"})
