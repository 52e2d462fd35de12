"""Who may tune a family from a file, and where its code may run."""

from collections import Counter

import numpy as np
import pytest

from nightbridge import InputError, awake
from nightbridge.agent.history import History
from nightbridge.agent.launch import Options, launch
from nightbridge.agent.proposers.tpe import TPEProposer
from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.db.run_folder import RunFolder
from nightbridge.evaluation.intervals import Tally
from nightbridge.search_space.family_file import read_family
from nightbridge.search_space.space import Space
from nightbridge.study.study_file import settings_of
from nightbridge.workers import messages, sandbox
from tests.families.files import SHRUNK, write_families
from tests.search.test_choosing import SHAPE
from tests.simulation import Simulated, simulate
from tests.tools import sql


@pytest.mark.parametrize(
    ("arm", "score", "is_tuned"), [("agent", 0.595, True), ("agent", 0.5, False), ("baseline", 0.7, False)]
)
def test_an_llms_family_is_tuned_by_the_agent_arm_alone_and_only_if_it_shows_promise(arm, score, is_tuned):
    def tally_of(number):
        noise = np.random.default_rng(number).normal(0, 1, 160)
        return Tally(20 * history.trials[number].score + noise - noise.mean(), np.full(160, 20.0))

    def try_out(config, score):
        trial = Trial(len(history.trials), "complete", arm, "", config, 0, score, work=space.cost(config).work())
        for step in (history.begin, tpe.began, history.end, tpe.ended):
            step(trial)
        return config["family"]

    space = Space(SHAPE, {"family": "ridge"})
    history = History([], tally_of, space.key)
    tpe = TPEProposer(space, np.random.default_rng(0), 3600, history if arm == "agent" else None)
    try_out(space.defaults()[0], 0.6)
    space.add(read_family("shrunk", SHRUNK, "llm"))
    try_out(space.validate({"family": "shrunk"}), score)
    turns = Counter(try_out(tpe.ask(history.seen).config, 0.55) for _ in range(10))
    assert bool(turns["shrunk"]) == is_tuned
    assert turns["ridge"]


def test_a_family_that_fails_its_check_stops_the_run_before_any_trial(store, run, tmp_path):
    broken = Simulated(fault=lambda job: messages.Failed("line 7: boom") if isinstance(job, messages.Check) else None)
    with pytest.raises(InputError, match="shrunk does not work: line 7: boom"):
        simulate(store, run, broken, families=write_families(tmp_path, shrunk=SHRUNK), space={})
    assert sql(run, "select * from trials") == []


def test_resume_reads_no_file_and_trusts_the_stored_code_only_when_told(store, run, tmp_path, monkeypatch):
    def resume(trials, **options):
        jobs = []
        with read_run(run) as record:
            settings = settings_of(record.study.settings | {"budget": {"trials": trials}})
        executor = Simulated(fault=jobs.append)
        launch(RunFolder(run), settings, executor, awake.now(), Options(from_study_file=False, **options))
        return {job.source.trusted for job in jobs if isinstance(job, messages.Fitting)}

    families = write_families(tmp_path, shrunk=SHRUNK)
    simulate(store, run, families=families, space={"family": "shrunk"}, budget={"trials": 3})
    (tmp_path / "shrunk.py").unlink()
    monkeypatch.setattr(sandbox, "unavailable", lambda: None)
    assert resume(4) == {False}
    monkeypatch.setattr(sandbox, "unavailable", lambda: "the sandbox needs Linux")
    with pytest.raises(InputError, match=r"holds code \(shrunk\).*--trust-code"):
        resume(5)
    assert resume(5, trust_code=True) == {True}


def test_a_second_night_takes_over_the_llms_family_and_still_does_not_trust_it(store, run, tmp_path):
    old, jobs = tmp_path / "old", []
    simulate(
        store, old, families=write_families(tmp_path, shrunk=SHRUNK), space={"family": "shrunk"}, budget={"trials": 3}
    )
    sql(old, "update families set author = 'llm'")
    simulate(store, run, Simulated(fault=jobs.append), budget={"trials": 1}, earlier_run=old)
    assert sql(run, "select source, config ->> 'family' from trials") == [("earlier", "shrunk")]
    assert {(job.source.text, job.source.trusted) for job in jobs if isinstance(job, messages.Trial)} == {
        (SHRUNK, False)
    }
