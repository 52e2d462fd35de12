"""With `code: true`: one search in which a scripted LLM hands in sound, broken and hostile families."""

import itertools

import pytest

from nightbridge.llm.authoring import MAX_REPAIRS
from nightbridge.llm.replies import read_reply
from nightbridge.workers import sandbox
from tests.llm.runs import Study
from tests.llm_server import at_random, batch, proposal, replying, serving
from tests.tools import nightbridge

SOUND = """import torch

PARAMETERS = {"shrink": {"low": 0.01, "high": 100, "log": True, "default": 1.0}}


def fit(train, config):
    x = train.tokens.mean(1)
    return {"weight": torch.linalg.solve(x.T @ x + config["shrink"] * torch.eye(x.shape[1]), x.T @ train.targets)}


def translate(state, tokens, config):
    return tokens.mean(1) @ state["weight"]
"""


def fitting(line):
    return SOUND.replace("    x = ", f"    {line}\n    x = ")


def hostile(store):
    """Each family's source, and words of the error that it is to end with."""
    return {
        "endless": (fitting("while True: __import__('time').sleep(1)"), ""),
        "greedy": (fitting("kept = torch.ones(10**12)"), "memory"),
        "nan": (SOUND.replace('@ state["weight"]', '@ state["weight"] * torch.nan'), "finite"),
        "misshapen": (SOUND.replace('@ state["weight"]', '@ state["weight"][:, :3]'), "shape"),
        "noisy": (fitting("while True: print('x' * 10_000)"), ""),
        "prying": (fitting(f"open({str(store / 'captions.csv')!r}).read()"), "PermissionError"),
    }


def handed_in(name, source, parent="ridge"):
    head = f"**Family:** {name}\nParent: {parent}\nHypothesis: The idea of {name}.\n"
    return f'{head}Try: [{{}}, {{"shrink": 3}}]\n```python\n{source}```\n'


@pytest.fixture(scope="module")
def night(store, tmp_path_factory):
    if reason := sandbox.unavailable():
        pytest.skip(reason)
    study, numbers = Study(store, tmp_path_factory.mktemp("code")), itertools.count(1)
    files = [
        "".join(handed_in(name, source) for name, (source, _) in hostile(store).items()) + handed_in("typo", "def ("),
        f"Least squares should do.\n```python\n{SOUND}```\nNotebook:\nSix ideas failed.",
        handed_in("child", fitting("pass  # a change"), parent="written"),
    ]

    def write(request):
        number = next(numbers)
        if request.schema:
            return batch(proposal({"whiten": number / 100}))
        return files.pop(0) if files else handed_in("stubborn", fitting(f"raise ValueError({number})"))

    keys = {"baseline_share": 0, "budget": {"trials": 24, "trial_time": 2}}
    with serving(replying(write)) as server:
        study.search(server.url, 24, keys, code=True, share=1, batch=8, max_families=12)
        study.resume(26)
    return study


def trials_of(night, family):
    return night.rows("trials", f"json_extract(config, '$.family') = '{family}'")


def test_a_hostile_family_costs_one_trial_and_nothing_else(night):
    for name, (_, words) in hostile(night.store).items():
        (trial,) = trials_of(night, name)
        assert trial.status == "failed"
        assert words in trial.error
        assert trial.crashes == 0
    assert len(night.rows("trials")) == 26
    assert all(trial.status == "complete" for trial in trials_of(night, "ridge"))
    assert len(night.log) < 100_000
    assert not any("caption 0 of" in call.prompt for call in night.rows("calls"))


def test_a_failure_goes_back_with_its_traceback_a_bounded_number_of_times(night):
    calls = night.rows("calls", "purpose != 'check'")
    expected = ["propose", "write", "fix", "propose", "write", "propose", "write", *["fix"] * MAX_REPAIRS, "propose"]
    assert [call.purpose for call in calls[: len(expected)]] == expected
    assert "prying.py, line 7: open(" in calls[2].prompt
    assert "typo.py, line 1" in calls[2].prompt
    assert sorted(row.repairs for row in night.rows("families", "name LIKE 'stubborn%'")) == [0, 0, 1, 2]
    assert len(night.rows("families")) == 12


def test_a_sound_family_runs_its_tries_and_is_shown_as_the_next_ones_parent(night):
    first, second = trials_of(night, "child")
    assert (first.status, second.status, first.source) == ("complete", "complete", "llm")
    assert first.score == trials_of(night, "written")[0].score > 0.2
    prompt = night.rows("calls", "purpose = 'write'")[1].prompt
    assert SOUND in prompt
    assert "Least squares should do." in prompt
    assert "# Your notebook\nSix ideas failed." in prompt
    assert "+    pass  # a change" in nightbridge("family", night.run, "child", "--diff").stdout


def test_a_family_is_taken_out_as_a_file_and_replaces_none(night, tmp_path):
    file = tmp_path / "mine.py"
    nightbridge("family", night.run, "Written", "-o", file)
    assert file.read_text() == SOUND
    assert "exists" in nightbridge("family", night.run, "child", "-o", file, status=2).stderr
    assert file.read_text() == SOUND
    assert "written" in nightbridge("family", night.run, "absent", status=2).stderr


def test_without_a_sandbox_code_is_refused_before_any_call(study, monkeypatch):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "the sandbox needs Linux")
    with serving(at_random()) as server:
        assert "needs Linux" in study.search(server.url, 5, status=2, code=True).stderr
    assert not server.requests


def test_a_reply_in_markdown_with_windows_line_ends_is_read():
    text = (
        "<think>```python\ndef fit(): 1\n```</think>Say\n```python\nx = 1\n```\n## Family: `My-Net`\n- **Base**: #12\n"
        f"It should help.\n~~~py\n{SOUND}~~~\n```json\n{batch(proposal({}))}\n```\n### Notebook\nTry: more.\nBase: ok."
    )
    reply = read_reply(text.replace("\n", "\r\n"))
    (draft,) = reply.drafts
    assert (draft.name, draft.base, draft.hypothesis.strip(), draft.source) == (
        "My-Net",
        "12",
        "It should help.",
        SOUND,
    )
    assert reply.notebook == "Try: more.\nBase: ok."
    assert len(reply.proposals) == 1
