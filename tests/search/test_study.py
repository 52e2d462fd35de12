"""Study files, stores and the registration: what is refused, and what reads the same."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.study.register import register
from nightbridge.study.splits import make_folds
from nightbridge.study.study_file import read_study
from tests.tools import make_store, nightbridge, write_study

CLEAN = "features: store\nthresholds:\n  t2v_r1: 25%\nllm: none\nbudget: {time: 1h30m}\nspace: {lr: 1e-4}\n"


def refusal(study):
    result = nightbridge("run", study, "--dir", study.with_name("run"), "--workers", 1, status=2)
    assert not study.with_name("run").exists()
    return result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "# A title\n---\n" + CLEAN.replace("features", "Features").replace("t2v_r1", "T2V_R1").replace("none", "None"),
        CLEAN.replace("  t2v", "\tt2v").replace("25%", "25").replace("1h30m", "90 minutes"),
        CLEAN.replace("25%", "0,25").replace(": none", ":\xa0none") + "seed:\n",
    ],
)
def test_a_study_file_reads_the_same_however_it_was_typed(tmp_path, text):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "typed.yaml").write_text(text, newline="")
    assert read_study(tmp_path / "typed.yaml") == read_study(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"thresholds": {"cosine": 0.9}}, "at least one must be a Recall threshold"),
        ({"thresholds": {"t2v_r5": "16%"}}, "at or below chance, which is 16.7%"),
        ({"thresholds": {"v2t_r1": "3%"}}, "at or below chance, which is 3.3%"),
        ({"thresholds": {"t2v_r2": "50%"}}, "t2v_r2 is not allowed here. Allowed: t2v_r1"),
        ({"thresholds": {"t2v_r1": 250}}, "thresholds.t2v_r1: write a share"),
        ({"objective": "cosine"}, "objective: cosine is not allowed"),
        ({"objective": "v2mix_r1", "inputs": ["vjepa2", "clip"]}, "self-retrieval"),
        ({"inputs": ["dino"]}, "no arrays for dino; it has vjepa2, clip"),
        ({"budget": {"tim": "1h"}}, "Unknown key budget.tim (did you mean time?); allowed: time, trials"),
        ({"budget": "8h"}, "budget must be a section"),
        ({"llm": None}, "llm is required"),
        ({"llm": {"model": "m", "api_key": "sk-secret"}}, "Unknown key llm.api_key"),
        ({"notify": "ftp://host/sk-secret"}, "notify: write a URL"),
        ({"space": {"famly": "mlp"}}, "did you mean family?"),
        ({"space": {"family": ["ridge", "forest"]}}, "family must be one of ridge|cca"),
        ({"space": {"lr": {"low": 1, "high": 0.1}}}, "low 1 above high 0.1"),
        ({"space": {"seed": 1}}, "no parameter 'seed'"),
        ({"task": "moments", "thresholds": {"moment_r1": 0.5}}, "moments need each video's `seconds`"),
    ],
    ids=str,
)
def test_a_mistake_names_the_key_and_what_is_allowed(store, tmp_path, keys, message):
    error = refusal(write_study(tmp_path / "study.yaml", store, **keys))
    assert message in error
    assert "sk-secret" not in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "LLM: none\n", "llm is given twice, on lines 4 and 7"),
        (CLEAN + "seed: [1\n", "line 8: not valid YAML"),
        (CLEAN.replace("\n  t2v_r1: 25%", " {t2v_r1: 25,5%}"), "5% has no value"),
        ("a: &a [*a]", "nested 8 deep"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("#" * 200_000, "100,000 bytes at most"),
        ("", "features is required"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_study_is_refused(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    assert message in refusal(tmp_path / "study.yaml")


def spoil(path, change):
    if path.suffix == ".npy":
        np.save(path, change(np.load(path)))
    else:
        path.write_text(change(path.read_text()))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("vjepa2_a.npy", lambda array: array[1:], "149 rows but videos.csv has 150"),
        ("vjepa2_b.npy", lambda array: np.where(array > 11, np.nan, array), "NaN or infinite"),
        ("clip_captions.npy", lambda array: array * (np.arange(450) != 7)[:, None], "only zeros in row 7"),
        ("clip_frames.npy", lambda array: array[..., 1:], "width 15"),
        ("videos.csv", lambda text: text.replace("v00001", "v00000"), "duplicate video_id 'v00000'"),
        ("videos.csv", lambda text: text.replace(",val", ",train", 25), "val split is too small"),
        ("captions.csv", lambda text: text.replace("v00002,", "stray,"), "'stray' is not in videos.csv"),
    ],
    ids=range(7),
)
def test_a_faulty_store_names_the_file_and_the_cause(store, tmp_path, name, change, message):
    spoil(store / name, change)
    error = refusal(write_study(tmp_path / "study.yaml", store))
    assert name in error
    assert message in error


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("study.yaml", lambda text: text.replace("40%", "30%"), "was {t2v_r5: 40%}, and is now {t2v_r5: 30%}"),
        ("study.yaml", lambda text: text + "objective: t2v_r1\n", "objective was t2v_mean, and is now t2v_r1"),
        ("store/vjepa2_b.npy", lambda array: array * 2, "vjepa2_b.npy in the train split"),
        ("store/captions.csv", lambda text: text.replace("0 of v00004", "x"), "captions.csv in the test split"),
    ],
    ids=range(4),
)
def test_what_was_registered_cannot_change(finished, name, change, message):
    spoil(finished / name, change)
    result = nightbridge("run", finished / "study.yaml", "--dir", finished / "run", "--workers", 1, status=2)
    assert message in result.stderr


def test_init_fits_any_encoder_and_overwrites_nothing(tmp_path):
    store = make_store(tmp_path / "my: store", frames=False)
    np.save(store / "dino.npy", np.load(store / "vjepa2_a.npy").mean(1).astype(np.float64))
    for path in store.glob("vjepa2*"):
        path.unlink()
    study = tmp_path / "studies" / "study.yaml"
    nightbridge("init", store, "-o", study)
    assert "exists already" in nightbridge("init", store, "-o", study, status=2).stderr
    assert "on dino" in nightbridge("run", study, "--dir", tmp_path / "run", "--trials", 9, "--workers", 1).stdout


def test_splits_that_are_made_keep_groups_whole_and_given_ones_are_reported(store, tmp_path):
    videos = pd.read_csv(store / "videos.csv")
    videos.assign(group=videos.index // 3).to_csv(store / "videos.csv", index=False)
    given = register(read_study(write_study(tmp_path / "study.yaml", store)))
    assert given["facts"]["notes"] == ["40 groups of videos cross the given splits."]
    made = register(read_study(write_study(tmp_path / "study.yaml", store, splits="random")))
    groups = [{int(name[1:]) // 3 for name in ids} for ids in made["splits"].values()]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 50


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(2, 10))
def test_folds_keep_groups_whole(groups, count):
    assert pd.Series(make_folds(np.array(groups), count, 0)).groupby(groups).nunique().max() == 1


@given(st.text(st.sampled_from("ab:-[]{}&*!|>%,'\" \n\t1?#"), max_size=30))
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=r"any\.yaml"):
        read_study(path)
