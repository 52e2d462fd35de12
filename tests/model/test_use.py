import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge import InputError, load_model
from nightbridge.features.chunking import Chunking, overlap
from nightbridge.features.store import open_store
from nightbridge.model import Index
from tests.model.conftest import search
from tests.tools import nightbridge, trials_of


@pytest.fixture
def other(store, tmp_path):
    """A copy of the store without captions."""
    return shutil.copytree(store, tmp_path / "other", ignore=shutil.ignore_patterns("*captions*"))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def refusal(model, store):
    error = nightbridge("embed", model, store, "-o", model.parent / "vectors.npz", status=2).stderr
    assert not (model.parent / "vectors.npz").exists()
    return error


def test_a_videos_vector_does_not_depend_on_the_other_videos(model, store, other):
    loaded = load_model(model)
    whole, some = loaded.embed(store), loaded.embed(open_store(other, need_captions=False).take(np.array([7, 3])))
    assert some.ids.tolist() == ["v00007", "v00003"]
    assert some.vectors == pytest.approx(whole.vectors[[7, 3]], abs=1e-5)
    assert some.bias == pytest.approx(whole.bias[[7, 3]], abs=1e-5)


def test_query_ranks_as_an_inner_product_index_with_the_bias_as_one_more_column(model, other):
    hits = nightbridge("query", model, other, "a dog runs", "--top", 5, "--format", "json").json()
    loaded = load_model(model)
    index, text = loaded.embed(other), loaded.encode_text(["a dog runs"])
    scores = (np.c_[text, 1] @ np.c_[index.vectors, index.bias].T)[0]
    assert [hit["video"] for hit in hits] == index.ids[np.argsort(-scores)[:5]].tolist()
    assert [hit["score"] for hit in hits] == pytest.approx(np.sort(scores)[::-1][:5], abs=1e-5)
    assert [hit.video for hit in loaded.query(index, "a dog runs", 5)] == [hit["video"] for hit in hits]


def test_ids_stay_text_and_bad_queries_are_refused(model, other):
    videos = pd.read_csv(other / "videos.csv")
    videos.assign(video_id="=1+\x1b[31m" + videos["video_id"]).to_csv(other / "videos.csv", index=False)
    assert "\x1b" not in nightbridge("query", model, other, "a dog").stdout
    rows = list(csv.DictReader(io.StringIO(nightbridge("query", model, other, "a dog", "--format", "csv").stdout)))
    assert len(rows) == 10 and all(row["video"].startswith("'=") for row in rows)
    assert "not read" in nightbridge("query", model, other, "a dog " * 100).stderr
    for words, cause in (([" "], "empty"), (["a", "--video", "x"], "no video"), (["a", "--moments"], "`seconds`")):
        assert cause in nightbridge("query", model, other, *words, status=2).stderr


def spoil(store):
    np.load(store / "vjepa2_b.npy", mmap_mode="r+")[5, 0, 0] = np.nan


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: edit(s / "encoders.json", lambda e: e["vjepa2"].update(resolution=64)), "--resolution 32"),
        (lambda s: edit(s / "encoders.json", lambda e: e["vjepa2"].update(sampler="motion")), "--sampler uniform"),
        (lambda s: edit(s / "encoders.json", lambda e: e["clip"].update(model="ViT-L-14")), "is ViT-L-14"),
        (lambda s: (s / "encoders.json").unlink(), "no encoders.json"),
        (lambda s: (s / "clip_frames.npy").unlink(), "no clip_frames.npy"),
        (lambda s: np.save(s / "vjepa2_a.npy", np.ones((150, 2, 24))), "2 time steps"),
        (spoil, "v00005"),
    ],
)
def test_another_store_is_refused(model, other, change, cause):
    change(other)
    assert cause in refusal(model, other)


def link_out(model):
    (model / "weights.safetensors").rename(model.parent / "outside")
    (model / "weights.safetensors").symlink_to(model.parent / "outside")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: edit(m / "model.json", lambda d: d.update(format=99, config=None)), "newer nightbridge"),
        (lambda m: edit(m / "model.json", lambda d: d.pop("shape")), "damaged at shape"),
        (lambda m: edit(m / "model.json", lambda d: d["config"].update(variant="../x")), "variant must be"),
        (lambda m: edit(m / "model.json", lambda d: d["config"].update(family="mlp")), "could not be applied"),
        (lambda m: edit(m / "model.json", lambda d: d["config"].update(family="mlp", width=16384, depth=48)), "larger"),
        (lambda m: (m / "weights.safetensors").write_bytes(b"cut"), "not the file that was exported"),
        (lambda m: (m / "model.json").unlink(), "not a model folder"),
        (link_out, "points outside"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(model, store, change, cause):
    change(model)
    assert cause in refusal(model, store)


def test_a_model_folder_alone_cannot_name_local_files_to_load(model, store):
    loaded = load_model(model)
    with pytest.raises(InputError, match="outside its folder"):
        loaded.encode_text(["a dog"])
    loaded.embed(store)
    assert loaded.encode_text(["a dog"]).shape == (1, 16)


def test_moments_outside_the_run_are_those_that_it_scored(store, tmp_path):
    folder, rng = shutil.copytree(store, tmp_path / "store"), np.random.default_rng(0)
    videos, captions = pd.read_csv(folder / "videos.csv"), pd.read_csv(folder / "captions.csv")
    videos.assign(seconds=8).to_csv(folder / "videos.csv", index=False)
    captions = captions.assign(start=2 * (np.arange(450) % 3), end=2 * (np.arange(450) % 3) + 2)
    captions.to_csv(folder / "captions.csv", index=False)
    tokens = rng.normal(size=(150, 4, 16))
    text = tokens[:, :3].reshape(-1, 16) + rng.normal(size=(450, 16))
    np.save(folder / "vjepa2_a.npy", tokens)
    np.save(folder / "clip_captions.npy", text)
    keys = {"thresholds": {"moment_r1": 0.2}, "moments": {"chunk_seconds": 2}, "space": {"variant": "vjepa2_a"}}
    keys["space"]["bank"] = "none"  # an export's stand-ins would score a little differently
    run, model = search(tmp_path, folder, task="moments", **keys), tmp_path / "model"
    nightbridge("export", run, "-o", model)
    nightbridge("embed", model, folder, "-o", tmp_path / "spans.npz", "--moments")

    saved, right = dict(np.load(tmp_path / "spans.npz")), []
    for row, caption in captions[captions["video_id"].isin(videos["video_id"][videos["split"] == "val"])].iterrows():
        scores = saved["vectors"] @ text[row] / np.linalg.norm(text[row]) + saved["bias"]
        best = np.where(saved["ids"] == caption["video_id"], scores, -np.inf).argmax()
        right.append((saved["start"][best], saved["end"][best]) == (caption["start"], caption["end"]))
    assert 0.3 < np.mean(right) == pytest.approx(trials_of(run)[0]["metrics"]["moment_r1"])

    best = (saved["vectors"] @ text_vector(model, folder, "a dog") + saved["bias"]).argmax()
    hit = nightbridge("query", model, folder, "a dog", "--moments", "--format", "json").json()[0]
    assert [hit[key] for key in ("video", "start", "end")] == [saved[key][best] for key in ("ids", "start", "end")]
    lines = nightbridge("query", model, folder, "a dog", "--moments", "--video", "v00003").stdout.splitlines()
    assert lines[0].split()[:4] == ["video", "score", "start", "end"] and {line[:6] for line in lines[1:]} == {"v00003"}


def text_vector(model, store, text):
    loaded = load_model(model)
    loaded.open(store)
    return loaded.encode_text([text])[0]


@given(st.integers(0, 1000), st.integers(1, 50))
def test_listed_moments_are_best_first_and_distinct(seed, top):
    spans, rng = np.tile(Chunking().spans(30), (2, 1)), np.random.default_rng(seed)
    index = Index(np.repeat(["a", "b"], 21), rng.normal(size=(42, 3)), rng.normal(size=42), spans)
    hits = index.search(query := rng.normal(size=3), top)
    assert hits[0].score == (index.vectors @ query + index.bias).max() and len(hits) <= top
    for place, hit in enumerate(hits):
        for better in hits[:place]:
            shared = overlap(np.array([hit.start, hit.end]), np.array([better.start, better.end]))
            assert better.score >= hit.score and (better.video != hit.video or shared <= 0.5)
