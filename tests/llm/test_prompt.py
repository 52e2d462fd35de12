"""What the LLM is shown, on made-up runs that are longer than a test could search."""

import re

import numpy as np
import pytest

from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.evaluation.intervals import Tally
from nightbridge.llm.backends.interface import estimate_tokens
from nightbridge.llm.prompts.writer import Prompter
from nightbridge.llm.sizes import SERVER_PROMPT, SHORT_PROMPT
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from tests.report.runs import SHAPE, make_run, propose, writing

SPACE = Space(SHAPE)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {count: make_run(tmp_path_factory.mktemp("prompt") / "run", count) for count in (100, 3000)}


def written(run, tokens=SERVER_PROMPT, **llm):
    with read_run(run) as record:
        trials = {trial.number: trial for trial in record.trials(metrics=False)}
        prompter = Prompter(LLM(model="any", **llm), record, SPACE, trials)
        return *prompter.write(tokens, 3, SPACE.draw(np.random.default_rng(0))), trials


@pytest.mark.parametrize("tokens", [400, SHORT_PROMPT, 3000, SERVER_PROMPT])
def test_a_prompt_fits_its_size_however_long_the_run_and_is_short_for_tiny_models_alone(runs, tokens):
    prompt = written(runs[3000], tokens)[0]
    assert estimate_tokens(prompt) <= tokens
    assert ("# Your notebook" in prompt) == (tokens > SHORT_PROMPT)


def test_the_prompt_holds_what_a_researcher_would_look_at(runs):
    prompt, _, trials = written(runs[100], notes="Prefer small models.")
    best = max((trial for trial in trials.values() if trial.status == "complete"), key=lambda trial: trial.score)
    assert f"against the first)\n#{best.number} {100 * best.score:.2f} (+" in prompt
    expected = ("Prefer small models.", "the mean of Recall at 1, 5 and 10", "vjepa2_layer20 8 x 1024", "Budget left")
    for part in (*expected, "5-fold cross-validation", "the loss is not finite", "untrained CLIP 70.0", "By input"):
        assert part in prompt
    own = prompt.partition("Your proposals")[2].partition("##")[0]
    assert re.findall(r"^#(\d+)", own, re.M) == [str(t.number) for t in trials.values() if t.source == "llm"]


def test_a_result_has_its_paired_difference_and_a_network_that_kept_epoch_0_is_a_ridge(tmp_path):
    run, counts = make_run(tmp_path / "run", 0), np.full(4, 10.0)
    ridge, network = SPACE.validate({}), SPACE.validate({"family": "mlp"})
    with writing(run) as writer:
        changed = ridge | {"penalty": 2.0}
        proposal = propose(writer, "More shrinkage.", 0.6, changed)
        writer.change(schema.proposals, base=0)
        writer.save_trial(Trial(0, "complete", "baseline", "default", ridge, 0, 0.5))
        writer.save_trial(Trial(1, "complete", "user", "user", network, 0, 0.5, best_epoch=0))
        writer.save_trial(Trial(2, "complete", "agent", "llm", changed, 0, 0.55, proposal=proposal))
        writer.save_tally(0, Tally(np.array([1.0, 9, 2, 8]), counts))
        writer.save_tally(2, Tally(np.array([2.0, 9, 3, 8]), counts))
    prompt = written(run)[0]
    assert "#2 55.00 (+5.00 se 2.89 vs #0), 0 s, predicted 60.0 | #0 with penalty=2" in prompt
    assert "own trials\n#1 50.00 (+0.00 vs #0), KEPT EPOCH 0" in prompt
    assert "mlp: 1 trials, 0 s each, 1 kept epoch 0" in prompt


@pytest.mark.parametrize("tokens", [SHORT_PROMPT, SERVER_PROMPT])
def test_a_blind_llms_prompt_does_not_depend_on_the_baselines_results(tmp_path, tokens):
    run = make_run(tmp_path / "run", 60)
    before = {blind: written(run, tokens, blind=blind)[:2] for blind in (True, False)}
    with writing(run) as writer:
        columns = schema.trials.c
        hidden = (columns.arm == "baseline", columns.source != "default")
        writer.change(schema.trials, *hidden, score=0.99, status="complete", seconds=77, config=SPACE.validate({}))
    assert written(run, tokens, blind=True)[:2] == before[True]
    assert written(run, tokens)[:2] != before[False]
