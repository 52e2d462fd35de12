"""A family that is not trusted gives the same results from the sandbox, and can reach nothing from there."""

import socket
from dataclasses import replace

import pytest
import torch

from nightbridge.search_space.family_file import read_family
from nightbridge.trials.family_code import FamilyError
from nightbridge.trials.progress import Limits
from nightbridge.trials.translator import to_bytes
from nightbridge.workers.sandbox import unavailable
from nightbridge.workers.sandboxed_head import Heads
from tests.families.files import SHRUNK, write_families
from tests.tools import make_store
from tests.trials.conftest import DEVICES, Lab

pytestmark = pytest.mark.skipif(unavailable() is not None, reason="no sandbox can be enforced here")


@pytest.fixture(scope="module", params=DEVICES)
def lab(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("sandboxed")
    return Lab(make_store(folder / "store"), device=request.param, families=write_families(folder))


@pytest.fixture(scope="module")
def heads(lab):
    return Heads()


def run(lab, heads, source, *, trusted=False):
    family = read_family("mine", source, "llm", trusted=trusted)
    config = lab.config({"family": "shrunk"})
    return lab.evaluator.metrics(lab.training(config, family=family, make_head=heads).run_for(0))[0]


@pytest.mark.parametrize(
    "values", [{"family": "shrunk", "refine": 10}, {"family": "attention"}, {"family": "normed", "target": "single"}]
)
def test_the_sandbox_changes_no_weight_beyond_rounding(lab, heads, values):
    config = lab.config(values | {"epochs": 3})
    progress, expected = lab.trained(config)
    options = {"family": replace(lab.space.family_of(config), trusted=False), "make_head": heads}
    training = lab.training(config, **options)
    while not (found := training.run(Limits(pause_after=0), lab.score)).ended:
        training = lab.training(config, training.snapshot(), **options)
    assert (found.best_epoch, found.best) == (progress.best_epoch, progress.best)
    weights = to_bytes(expected.tensors())
    torch.testing.assert_close(training.translator.tensors(), expected.tensors(), atol=1e-4, rtol=1e-4)
    assert torch.allclose(
        lab.translator(config, **options).load(weights).embed(lab.gallery.spans)[0],
        expected.embed(lab.gallery.spans)[0],
        atol=1e-5,
    )


def test_it_reaches_no_file_and_no_listener_though_trusted_code_does(lab, heads, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = [
            f"open({str(tmp_path / 'canary')!r}, 'w').close()",
            f"open({str(lab.features.store.folder / 'captions.csv')!r}).close()",
            f"import socket; socket.create_connection({listener.getsockname()!r}).close()",
        ]
        for attempt in attempts:
            with pytest.raises(FamilyError, match=r"PermissionError.*\nmine\.py, line 1: "):
                run(lab, heads, f"{attempt}\n{SHRUNK}")
        assert not (tmp_path / "canary").exists()
        run(lab, heads, "\n".join([*attempts, SHRUNK]), trusted=True)
        assert (tmp_path / "canary").exists()


def test_untrusted_code_is_not_run_in_this_process(lab):
    with pytest.raises(FamilyError, match="only in the sandbox"):
        lab.translator(lab.config({"family": "shrunk"}), family=read_family("mine", SHRUNK, "user"))


def test_a_family_is_given_the_training_captions_alone(lab, heads):
    source = SHRUNK.replace('return {"weight"', 'return {"seen": train.captions, "weight"')
    family = read_family("mine", source, "llm")
    state = lab.training(lab.config({"family": "shrunk"}), family=family, make_head=heads).run_for(0).tensors()
    assert torch.equal(state["parts.0.state.seen"], lab.training_set.text(slice(None)))
    for field in ("_set", "_features", "__class__"):
        with pytest.raises(FamilyError, match="no such training data"):
            run(lab, heads, SHRUNK.replace("    x = ", f"    train._ask({field!r})\n    x = "))


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("].mean(1) @", "].sub(tokens.mean(0)).mean(1) @", "line 12: translate gives a video another output"),
        ("].mean(1) @", "].add(torch.randn_like(tokens)).mean(1) @", "nothing random"),
        ("].mean(1) @", "] @", "line 12: translate must return .* not a tensor of shape"),
        ("torch.tensor(train.tokens.shape[1])", "4", "line 6: fit must return .* steps is a int"),
        ("x.T @ train.targets", "x @ train.targets", r"RuntimeError: .*\nmine.py, line 9: return"),
        ("    x = ", "    raise SystemExit\n    x = ", "SystemExit"),
    ],
)
def test_a_broken_rule_is_named_with_its_line(lab, heads, trusted, old, new, message):
    with pytest.raises(FamilyError, match=message):
        run(lab, heads, SHRUNK.replace(old, new), trusted=trusted)
