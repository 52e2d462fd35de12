"""`local:HUB_ID`, with the real model of the demo."""

import json
from pathlib import Path

import psutil

from nightbridge.api.demo import MODEL
from tests.tools import has_ended, nightbridge, sql, started, wait_for, workers_of


def engines(process):
    return [child for child in workers_of(process) if "nightbridge.agent.llm.engine" in child.cmdline()]


def test_a_local_model_proposes_beside_the_search_and_ends_with_it(study):
    with started(*study.write(None, 10_000, model=f"local:{MODEL}", batch=2)) as process:
        (first,) = wait_for(lambda: engines(process))
        wait_for(lambda: study.rows("calls", "status = 'pending' AND purpose = 'propose'"))
        first.kill()
        wait_for(lambda: study.rows("trials", "source = 'llm' AND status = 'complete'"), 240)
        (second,) = engines(process)
        mapped = psutil.Process(process.pid).memory_maps() if psutil.LINUX else []
        assert not any("libtorch" in Path(part.path).name for part in mapped)
    wait_for(lambda: has_ended(second), 10)

    assert "its process ended" in study.rows("calls", "status = 'error'")[0].error
    assert study.rows("trials", "arm = 'agent'")[0].source == "optuna"
    for call in study.rows("calls", "status = 'ok' AND purpose != 'check'"):
        assert list(json.loads(call.reply)["proposals"][0]) == ["hypothesis", "base", "changes", "predicted"]
        assert 100 < call.prompt_tokens < 700
        assert call.usd is None
    assert not study.rows("proposals", "status = 'invalid'")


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
