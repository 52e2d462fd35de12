import json
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd

import nightbridge as api
from nightbridge.search_space.family_file import built_in_families
from tests.llm_server import at_random, serving
from tests.search.conftest import QUICK
from tests.tools import make_store, nightbridge, sql, started, trials_of, wait_for, write_study


def test_a_search_tries_every_family_once_by_default_and_repeats_nothing(original):
    folder, output = original
    trials = trials_of(folder / "run")
    assert len({json.dumps(trial["config"]) for trial in trials}) == len(trials) == 40
    assert {trial["config"]["family"] for trial in trials if trial["source"] == "default"} == set(built_in_families())
    labels = {(trial["arm"], trial["source"]) for trial in trials}
    assert labels == {("baseline", "default"), ("baseline", "optuna"), ("baseline", "borrowed"), ("random", "random")}
    assert {"v2t_r1", "v2mix_r10", "cosine_constant", "t2v_median_rank", "hubness"} <= set(trials[0]["metrics"])
    assert sql(folder / "run", "select count(distinct trial) from curves") == [(40,)]
    assert "New best" in output.stderr
    assert output.stdout.rstrip().endswith(f"nightbridge verdict {folder / 'run'}")


def test_the_winner_is_chosen_by_cross_validation_and_keeps_its_checkpoint(original):
    run = original[0] / "run"
    [(winner, finalists)] = sql(run, "select trial, finalists from confirmations")
    finalists = json.loads(finalists)
    assert len(finalists) == 4
    assert winner == max(finalists, key=lambda row: row["value"])["trial"] == api.status(run)["best"]["trial"]
    folds = sql(run, "select counts from folds where trial = ?", winner)
    assert (len(folds), sum(sum(json.loads(counts)) for (counts,) in folds)) == (5, 3 * 120)
    kept = dict(sql(run, "select trial, path from checkpoints where kind = 'best'"))
    assert set(kept) == {
        row["trial"] for row in finalists
    }  # more than the limit of 3, since finalists are never dropped
    winners = dict(sql(run, "select kind, path from checkpoints where kind != 'best' and trial = ?", winner))
    has_bank = api.show(run)["config"]["bank"] != "none"  # only then are there captions to replace
    assert set(winners) == ({"refit", "final"} if has_bank else {"refit"})
    assert {f"checkpoints/{path.name}" for path in (run / "checkpoints").iterdir()} == {
        *kept.values(),
        *winners.values(),
    }


def test_a_moved_run_resumes_on_a_store_that_moved_and_grew(finished):
    store, before = (finished / "store").rename(finished / "moved"), trials_of(finished / "run")
    sql(finished / "run", "update study set settings = json_set(settings, '$.features', '/nowhere')")
    assert "--features" in nightbridge("resume", finished / "run", status=2).stderr
    for path in store.glob("*.npy"):
        np.save(path, np.concatenate([np.load(path)[:1] + 1, np.load(path)]))
    for name, row in (("videos.csv", "new,test"), ("captions.csv", "new,a new caption")):
        header, *rows = (store / name).read_text().splitlines()
        (store / name).write_text("\n".join([header, row, *rows]))
    api.queue(finished / "run", {"penalty": 500}, note="A hunch.", like=0)
    outcome = api.resume(finished / "run", trials=43, features=store, workers=1, quiet=True)
    assert "has gained 1 video, which this run does not use" in (outcome.path / "run.log").read_text()
    after = trials_of(outcome)
    assert (outcome.reason, len(after)) == ("trials", 43)
    assert [trial["metrics"] for trial in after[:40]] == [trial["metrics"] for trial in before]
    assert (after[40]["source"], after[40]["config"]) == ("user", before[0]["config"] | {"penalty": 500})
    assert "A hunch." in nightbridge("show", outcome.path, 40).stdout
    assert isinstance(frame := api.leaderboard(outcome), pd.DataFrame)
    assert len(frame) == 43


def test_a_resume_with_no_budget_left_starts_and_charges_nothing(finished):
    before = sql(finished / "run", "select * from launches")
    assert "larger total with --trials" in nightbridge("resume", finished / "run", "--workers", 1).stderr
    assert sql(finished / "run", "select * from launches") == before


def test_init_shows_what_untrained_clip_gets(finished):
    nightbridge("init", finished / "store", "-o", finished / "new.yaml")
    clip = api.status(finished / "run")["references"]["untrained CLIP"]["t2v_r1"]
    assert f"chance is 3.3%; untrained CLIP has {100 * clip:.1f}%" in (finished / "new.yaml").read_text()


def test_a_queued_configuration_is_checked_at_once(finished):
    for values, message in [
        (["family=forest"], "must be one of"),
        (["lr=0.1"], "no effect"),
        (["family=ridge"], "trial 0 already"),
        (["ridge"], "NAME=VALUE"),
    ]:
        assert message in nightbridge("queue", finished / "run", *values, status=2).stderr


def test_noise_in_the_test_captions_changes_no_trial_and_no_prompt(tmp_path):
    seen = []
    for name in ("clean", "noisy"):
        store = make_store(tmp_path / name / "store")
        if name == "noisy":
            captions, text = pd.read_csv(store / "captions.csv"), np.load(store / "clip_captions.npy")
            is_test = captions["video_id"].str[1:].astype(int) % 5 == 4
            text[is_test] = np.random.default_rng(0).normal(size=text[is_test].shape)
            np.save(store / "clip_captions.npy", text)
            captions.assign(caption=captions["caption"].mask(is_test, "noise " + captions["video_id"])).to_csv(
                store / "captions.csv", index=False
            )
        with serving(at_random()) as server:
            llm = {"model": "scripted", "base_url": server.url, "batch": 1}
            keys = {
                "space": QUICK | {"family": ["ridge", "mlp"]},
                "baseline_share": 0,
                "confirmation": {"finalists": 0},
            }
            study, run = (
                write_study(store.with_name("study.yaml"), store, **keys | {"baseline_share": None}),
                store.with_name("run"),
            )
            nightbridge("run", study, "--dir", run, "--trials", 15, "--workers", 1)
            write_study(study, store, llm=llm | {"share": "100%"}, **keys)
            nightbridge("run", study, "--dir", run, "--trials", 16, "--workers", 1)
        trials = [(trial["source"], trial["config"], trial["metrics"]) for trial in trials_of(run)]
        prompts = [request.prompt for request in server.requests if not request.is_check]
        seen.append((trials, [re.sub(r"[\d.]+ s\b", "some time", prompt) for prompt in prompts]))
        assert sql(run, "select * from verdicts") == []
    assert seen[0] == seen[1]
    assert seen[0][0][-1][0] == "llm"


def test_a_small_space_is_exhausted_with_a_live_display(store, tmp_path):
    fixed = {"sampler": "all", "target": "caption_mean", "bank": "none", "whiten": 0, "whiten_query": 0, "distil": 0}
    space = fixed | {"family": "ridge", "whiten_floor": 1, "steadiness": 0, "centre": True, "penalty": [1, 2]}
    space |= {"scale_targets": False, "refine": 0}
    study = write_study(tmp_path / "study.yaml", store, space=space)
    terminal, inner = pty.openpty()
    shown = b""
    with started(
        "run", study, "--dir", tmp_path / "run", "--workers", 1, stderr=inner, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(inner)
        with suppress(OSError):
            while chunk := os.read(terminal, 4096):
                shown += chunk
        assert process.wait() == 0
    assert b"\x1b[2K" in shown
    assert b"running" in shown
    assert len(trials_of(tmp_path / "run")) == 3 * 2 * 2
    assert api.status(tmp_path / "run")["stop_reason"] == "exhausted"


def test_a_configuration_can_be_queued_while_the_search_runs(store, tmp_path):
    run = tmp_path / "run"
    with started("run", write_study(tmp_path / "study.yaml", store, space=QUICK), "--dir", run, "--workers", 1):
        wait_for(lambda: sql(run, "select 1 from trials"))
        nightbridge("queue", run, "Family=CCA", "rank=3")
        wait_for(lambda: sql(run, "select 1 from trials where source = 'user' and status = 'complete'"))
    assert sql(run, "select arm, config ->> 'rank' from trials where source = 'user'") == [("user", 3)]


def test_a_folder_with_files_of_the_same_names_is_left_alone(store, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    result = nightbridge("run", write_study(tmp_path / "study.yaml", store), "--dir", tmp_path, status=2)
    assert "report.html would be overwritten" in result.stderr
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_coordinator_imports_no_torch(finished):
    code = (
        "import sys, nightbridge as n; n.resume(sys.argv[1], trials=41, workers=1); assert 'torch' not in sys.modules"
    )
    shutil.rmtree(finished / "run" / "checkpoints")
    subprocess.run([sys.executable, "-c", code, finished / "run"], check=True)


def test_a_race_is_blind_and_shares_the_allowance(store, tmp_path):
    with serving(at_random()) as server:
        llm = {"model": "scripted", "base_url": server.url, "max_tokens": 600_000}
        study = write_study(tmp_path / "study.yaml", store, llm=llm, space={"family": "ridge"})
        options = "--seeds", 2, "--trials", 30, "--workers", 1, "--format", "json"
        result = nightbridge("race", study, "--dir", tmp_path / "race", *options).json()
    gaps = [row["agent"] - row["baseline"] for row in result["runs"]]
    assert result["difference"]["low"] <= result["difference"]["value"] == np.mean(gaps)
    for seed in (0, 1):
        [(settings,)] = sql(tmp_path / "race" / f"seed-{seed}", "select settings from study")
        settings = json.loads(settings)
        assert (settings["seed"], settings["llm"]["blind"], settings["llm"]["max_tokens"]) == (seed, True, 300_000)
