"""What the LLM is shown, on made-up runs that are longer than a test could search."""

import numpy as np
import pytest

from nightbridge.db.record import read_run
from nightbridge.llm.backends.interface import estimate_tokens
from nightbridge.llm.prompts.writer import Prompter
from nightbridge.llm.sizes import LOCAL_PROMPT, SERVER_PROMPT
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from tests.report.runs import SHAPE, make_run

SPACE = Space(SHAPE)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {count: make_run(tmp_path_factory.mktemp("prompt") / "run", count) for count in (100, 10_000)}


def written(run, tokens=SERVER_PROMPT, **llm):
    with read_run(run) as record:
        trials = {trial.number: trial for trial in record.trials(metrics=False)}
        prompter = Prompter(LLM(model="any", **llm), record, SPACE, trials)
        return *prompter.write(tokens, 3, SPACE.draw(np.random.default_rng(0))), trials


@pytest.mark.parametrize("tokens", [LOCAL_PROMPT, SERVER_PROMPT])
def test_a_prompt_at_10_000_trials_is_no_longer_than_at_100(runs, tokens):
    early, late = (written(run, tokens)[0] for run in runs.values())
    assert "Best of 10000 trials" in late
    assert len(late) <= len(early)
    assert estimate_tokens(late) <= estimate_tokens(early) <= tokens


def test_the_prompt_holds_what_a_researcher_would_look_at(runs):
    prompt, _, trials = written(runs[10_000], notes="Prefer small models.")
    best = max((trial for trial in trials.values() if trial.status == "complete"), key=lambda trial: trial.score)
    assert f"trials:\n#{best.number} {100 * best.score:.1f} work" in prompt
    expected = ("Prefer small models.", "t2v_r1 25.0, best is", "Latest:\n#9999", "the loss is not finite", "predicted")
    for part in (*expected, " gap ", " hubness ", " collapse ", " curve ", "would next try", "untrained CLIP 70.0"):
        assert part in prompt


def test_a_blind_llm_sees_none_of_the_baselines_own_trials(runs):
    prompt, schema, trials = written(runs[100], blind=True)
    hidden = {number for number, trial in trials.items() if trial.arm == "baseline" and trial.source != "default"}
    bases = schema["properties"]["proposals"]["items"]["properties"]["base"]["enum"]
    assert len(bases) > 2
    assert not hidden & set(bases)
    assert not any(f"#{number} " in prompt for number in hidden)
    sighted = written(runs[100])[0]
    assert any(f"#{number} " in sighted for number in hidden)
