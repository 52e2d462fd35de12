"""A real Ollama server with a real, tiny model."""

import os
import shutil
import socket
import subprocess

import pytest
from huggingface_hub import hf_hub_download

from nightbridge.api.demo import MODEL, STORE
from tests.llm.runs import Study
from tests.tools import nightbridge, wait_for

FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    program = os.environ.get("NIGHTBRIDGE_OLLAMA") or shutil.which("ollama")
    if not program:
        pytest.skip("put ollama on PATH, or name it in NIGHTBRIDGE_OLLAMA")
    home = tmp_path_factory.mktemp("ollama")
    (home / "weights").mkdir()
    for name in FILES:
        shutil.copyfile(hf_hub_download(MODEL, name), home / "weights" / name)
    (home / "Modelfile").write_text("FROM ./weights\nPARAMETER num_thread 1\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    own = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    options = {"env": os.environ | own, "cwd": home, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "serve"], **options) as server:
        try:
            wait_for(lambda: subprocess.run([program, "list"], **options).returncode == 0, 30)
            subprocess.run([program, "create", "tiny"], check=True, **options)
            yield f"http://{host}/v1"
        finally:
            server.terminate()
    shutil.rmtree(home)


def test_both_arms_search_and_the_winner_is_judged(ollama, tmp_path):
    study = Study(STORE, tmp_path)
    study.search(ollama, 14, model="tiny", batch=1, prompt_tokens=400)
    board = nightbridge("leaderboard", study.run, "--all", "--format", "json").json()
    assert len(board) == 14
    proposers = {(row["arm"], row["source"]) for row in board}
    assert ("agent", "llm") in proposers and proposers & {("baseline", "optuna"), ("baseline", "borrowed")}
    assert all(call.prompt_tokens and call.completion_tokens for call in study.rows("calls", "status = 'ok'"))
    assert all(row.hypothesis for row in study.rows("proposals", "status = 'run'"))
    verdict = nightbridge("verdict", study.run, "--format", "json", status=None).json()
    assert verdict["trial"] == board[0]["trial"]
    assert verdict["metrics"]["t2v_r1"]["low"] > 0.05


def test_a_model_that_ollama_does_not_have(ollama, study):
    assert "Check llm.model (absent)" in study.search(ollama, 10, status=2, model="absent").stderr
