"""`local:HUB_ID`, with the real model of the demo."""

import json
import re
from contextlib import suppress
from pathlib import Path

import psutil

from nightbridge.api import demo
from nightbridge.api.demo import MODEL
from tests.llm.runs import KEY
from tests.tools import has_ended, nightbridge, sql, started, wait_for, workers_of


def engines(process):
    with suppress(psutil.NoSuchProcess):  # one that is just ending
        return [child for child in workers_of(process) if "nightbridge.llm.backends.generation" in child.cmdline()]
    return []


def test_the_demo_ends_with_llm_trials_and_a_verdict(study, monkeypatch):
    """A number of trials in place of its time, so that a busy machine changes nothing."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    quick = {"budget": {"trials": 16}, "space": {"family": ["ridge", "cca"]}, "confirmation": {"finalists": 0}}
    monkeypatch.setattr(demo, "STUDY", demo.STUDY | quick)
    said = nightbridge("demo", "--dir", study.run, "--time", "5m")
    assert "rendered" in said.stderr
    assert "tiny" in said.stderr
    assert re.search(r"^\d+\*? +llm ", said.stdout, re.MULTILINE)
    assert re.search(r"^PASS: trial \d+", said.stdout, re.MULTILINE)
    assert (study.run / "report.html").is_file()

    assert {call.model for call in study.rows("calls")} == {f"local:{MODEL}"}
    assert not study.rows("proposals", "status = 'invalid'")
    for call in study.rows("calls", "status = 'ok' AND purpose != 'check'"):
        assert list(json.loads(call.reply)["proposals"][0]) == ["hypothesis", "base", "changes", "predicted"]
        assert 100 < call.prompt_tokens < 500
        assert call.usd is None


def test_the_models_process_is_replaced_when_it_dies_and_ends_with_the_coordinator(study):
    with started(*study.write(None, 10_000, model=f"local:{MODEL}")) as process:
        wait_for(lambda: study.rows("calls", "status = 'pending' AND purpose = 'propose'"))
        (first,) = engines(process)
        first.kill()
        (second,) = wait_for(lambda: [each for each in engines(process) if each != first])
        mapped = psutil.Process(process.pid).memory_maps() if psutil.LINUX else []
        assert not any("libtorch" in Path(part.path).name for part in mapped)
    wait_for(lambda: has_ended(second), 20)
    assert "its process ended" in study.rows("calls", "status = 'error'")[0].error
    assert {trial.source for trial in study.rows("trials", "arm = 'agent'")} - {"borrowed"} == {"optuna"}


def test_a_name_that_is_no_chat_model_fails_at_the_start(study, tmp_path):
    assert "neither a folder nor a model" in study.search(None, 10, status=2, model="local:no such/model/here").stderr
    (tmp_path / "tokenizer_config.json").write_text("{}")
    assert "has no chat template" in study.search(None, 10, status=2, model=f"local:{tmp_path}").stderr
    assert not study.rows("trials")


def test_a_run_folder_cannot_have_a_model_fetched_or_read_from_a_path(study, tmp_path):
    study.search(None, 10, status=2, model=f"local:{tmp_path}")
    settings = json.loads(study.rows("study")[0].settings)
    for name in (tmp_path, "someone/unheard-of"):
        settings["llm"]["model"] = f"local:{name}"
        sql(study.run, "UPDATE study SET settings = ?", json.dumps(settings))
        assert "not among your downloaded models" in nightbridge("resume", study.run, "--workers", 1, status=2).stderr
