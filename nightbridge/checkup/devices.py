"""One trial of each family on each device, beside the CPU's. Workers run them, as in a search."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from nightbridge import resources
from nightbridge.api.demo import STUDY
from nightbridge.checkup.finding import Finding, finding
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of
from nightbridge.text import percent
from nightbridge.workers.interface import Executor, Worker
from nightbridge.workers.messages import Failed, FamilySource, Finished, Job, Load, Loaded, Result, Trial

EPOCHS = 15
LEAST_SCORE = 0.3  # chance is 0.07 on the demo store
CLOSED_FORM_TOLERANCE = 0.01
NETWORK_TOLERANCE = 0.06  # another device draws other random numbers, and may multiply in bfloat16
SANDBOXED = "mlp"  # the family that is also run as if a stranger had written it
PATIENCE_SECONDS = 300  # importing torch from a cluster's file system can take minutes


@dataclass
class _Outcome:
    """What a worker made of the trials. `loaded` is None if it could not use the device."""

    device: str
    loaded: Loaded | None = None
    scores: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


class _Trials:
    """Each family's default configuration on the demo store, by the family's name."""

    def __init__(self, executor: Executor, with_sandbox: bool) -> None:
        settings = settings_of(STUDY | {"llm": "none"})
        study = register(settings)
        space = Space(DataShape(**study["facts"]["shape"]))
        self._executor, self._load = executor, Load.of(settings.features, study["splits"], study["registration"])
        self.jobs = {
            name: Trial(number=number, config=space.validate({"family": name, "epochs": EPOCHS}, widest=True), seed=0)
            for number, name in enumerate(space.families)
        }
        if with_sandbox:
            source = FamilySource("written", space.family(SANDBOXED).source, "user", trusted=False)
            self.jobs[f"{SANDBOXED} in the sandbox"] = replace(self.jobs[SANDBOXED], source=source)

    def run(self, device: str) -> _Outcome:
        with closing(self._executor.spawn()) as worker:
            loaded = _call(worker, replace(self._load, device=device))
            if not isinstance(loaded, Loaded):
                return _Outcome(device, errors=[_error(loaded)])
            outcome = _Outcome(loaded.device, loaded)
            for name, job in self.jobs.items():
                result = _call(worker, job)
                if isinstance(result, Finished):
                    outcome.scores[name] = max(point.score for point in result.curve)
                    continue
                outcome.errors.append(f"{name}: {_error(result)}")
                if not worker.is_alive():
                    break
        return outcome


def check_devices(executor: Executor, with_sandbox: bool) -> tuple[list[Finding], Loaded | None]:
    """A finding for each device, and where a search would compute by default."""
    trials = _Trials(executor, with_sandbox)
    chosen = trials.run("auto")
    others = [] if chosen.device == "cpu" else ["cpu"]
    if chosen.loaded:
        others += [f"cuda:{card}" for card in range(1, chosen.loaded.cards)]
    with ThreadPoolExecutor(resources.cores()) as threads:
        outcomes = [chosen, *threads.map(trials.run, others)]
    cpu = next(outcome for outcome in outcomes if outcome.device == "cpu")
    return [_judge(outcome, cpu, trials) for outcome in outcomes], chosen.loaded


def _judge(outcome: _Outcome, cpu: _Outcome, trials: _Trials) -> Finding:
    check = "device" if outcome.device == "auto" else outcome.device
    if outcome.loaded is None:
        return finding(check, "failed", outcome.errors[0])
    problems, largest = list(outcome.errors), 0.0
    for name, score in outcome.scores.items():
        config = trials.jobs[name].config
        expected = cpu.scores.get(config["family"], score)
        largest = max(largest, abs(score - expected))
        if abs(score - expected) > (NETWORK_TOLERANCE if "epochs" in config else CLOSED_FORM_TOLERANCE):
            problems.append(f"{name} scores {percent(score)}, and {percent(expected)} on the CPU")
        elif score < LEAST_SCORE:
            problems.append(f"{name} learnt too little: it scores {percent(score)}")
    if problems:
        remedy = "Try another build of torch" + ("." if outcome is cpu else ", or search with --device cpu.")
        detail = f"{outcome.loaded.name}: {'; '.join(each.rstrip('.') for each in problems)}. {remedy}"
        return finding(check, "failed", detail) | {"scores": outcome.scores}
    detail = "Every family learns: " + ", ".join(f"{name} {percent(score)}" for name, score in outcome.scores.items())
    if outcome is not cpu:
        agreement = f"within {percent(largest)} points of the CPU" if cpu.scores else "not compared with the CPU"
        detail = f"{outcome.loaded.name} is {agreement}. {detail}"
    return finding(check, "ok", f"{detail}.") | {"scores": outcome.scores}


def _call(worker: Worker, job: Job) -> Result:
    """A driver that hangs must not hang the check."""
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(worker.call, job).result(PATIENCE_SECONDS)
        except TimeoutError:
            worker.close()
            return Failed(f"the worker did not answer within {PATIENCE_SECONDS} s")
        except KeyboardInterrupt:
            worker.close()
            raise


def _error(result: Result) -> str:
    return result.error if isinstance(result, Failed) else f"the worker answered {type(result).__name__}"
