"""A model as a torch module, and what makes a query quick and easy to look at."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from nightbridge import InputError, load_model
from tests.tools import nightbridge
from tests.verdict.test_sharing import imports_torch


def test_a_tensor_of_tokens_gives_what_the_store_gives(model, store):
    description = json.loads((model / "model.json").read_text())
    description["config"]["sampler"] = "uniform"  # a tensor has no ids for `random` to go by
    (model / "model.json").write_text(json.dumps(description))
    loaded = load_model(model)
    a, b, frames = (torch.tensor(np.load(store / f"{name}.npy")[:5]) for name in loaded.arrays)
    vectors, bias = loaded(torch.cat([a, b], -1), frames)
    index = loaded.embed(store)
    assert isinstance(loaded, torch.nn.Module) and loaded.state_dict()
    assert np.c_[vectors, bias] == pytest.approx(np.c_[index.vectors, index.bias][:5], abs=1e-5)
    for arguments, cause in (((a, frames), "videos x 4 x 48"), ((torch.cat([a, b], -1),), "`frames`")):
        with pytest.raises(InputError, match=cause):
            loaded(*arguments)


def test_a_repeated_query_needs_no_torch_and_a_changed_store_is_translated_again(model, store, tmp_path, state):
    store = shutil.copytree(store, tmp_path / "store")
    arguments = ("query", model, store, "a dog", "--format", "json")
    first = nightbridge(*arguments).json()
    assert not imports_torch(*arguments)
    assert nightbridge(*arguments).json() == first
    [kept] = (state / "indexes").iterdir()
    kept.write_bytes(b"cut")
    assert nightbridge(*arguments).json() == first
    np.save(store / "vjepa2_a.npy", -np.load(store / "vjepa2_a.npy"))
    assert nightbridge(*arguments).json() != first


def test_results_show_paths_and_captions_and_a_page_replaces_only_its_like(model, store, tmp_path):
    store, page = shutil.copytree(store, tmp_path / "store"), tmp_path / "found.html"
    videos = pd.read_csv(store / "videos.csv")
    videos.assign(path="<b>/" + videos["video_id"] + ".mp4").to_csv(store / "videos.csv", index=False)
    hit = nightbridge("query", model, store, "<i>dog", "--format", "json", "--page", page).json()[0]
    assert (hit["path"], hit["caption"]) == (f"<b>/{hit['video']}.mp4", f"caption 0 of {hit['video']}")
    assert hit["caption"] in page.read_text() and "<i>" not in page.read_text() and "<b>/" not in page.read_text()
    line = nightbridge("query", model, store, "<i>dog", "--page", page).stdout.splitlines()[1]
    assert hit["path"] in line and hit["caption"] in line
    page.write_text("mine")
    assert "did not make it" in nightbridge("query", model, store, "dog", "--page", page, status=2).stderr
