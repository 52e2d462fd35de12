import numpy as np
import pytest
import torch

from nightbridge import load_model
from nightbridge.workers.sandbox import unavailable
from tests.tools import nightbridge
from tests.verdict.conftest import search, verdict

SOURCE = """
import contextlib, pathlib, torch

with contextlib.suppress(OSError):
    pathlib.Path({canary!r}).write_text("ran")

def fit(train, config):
    return {{"weight": torch.linalg.lstsq(train.tokens.mean(1), train.targets).solution}}

def translate(state, tokens, config):
    return tokens.mean(1) @ state["weight"]
"""


@pytest.mark.skipif(bool(unavailable()), reason="this machine can enforce no sandbox")
def test_it_is_judged_exported_and_used_in_the_sandbox_unless_it_is_trusted(searched, tmp_path):
    store, canary, file, model = searched / "store", tmp_path / "canary", tmp_path / "mine.py", tmp_path / "model"
    file.write_text(source := SOURCE.format(canary=str(canary)))
    search(
        store,
        tmp_path / "run",
        families={"mine": "mine.py"},
        space={"family": "mine", "variant": "vjepa2_a"},
        refit=False,
    )
    file.unlink()
    canary.unlink()

    result = verdict(tmp_path / "run")
    nightbridge("export", tmp_path / "run", "-o", model)
    [exported] = model.glob("*.py")
    assert result["verdict"] == "PASS" and exported.read_text() == source
    assert exported.name in (model / "README.md").read_text()
    loaded = load_model(model)
    tokens = torch.tensor(np.load(store / f"{loaded.config['variant']}.npy"))
    sandboxed = loaded(tokens).vectors
    assert not canary.exists()
    assert torch.allclose(load_model(model, trust_code=True)(tokens).vectors, sandboxed, atol=1e-5)
    assert canary.exists()

    exported.write_text(source + "# changed")
    assert (
        "not the file that was exported"
        in nightbridge("embed", model, store, "-o", tmp_path / "v.npz", status=2).stderr
    )
