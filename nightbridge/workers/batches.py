"""A batch of trials on one worker: which of its networks train side by side, and their epochs."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import closing

from msgspec.structs import replace

from nightbridge.trials.heads import NetworkHead
from nightbridge.trials.progress import Limits, Progress
from nightbridge.trials.stack import CannotStack, Member, Stack
from nightbridge.trials.training import Score, Training
from nightbridge.workers.messages import Trial

_MAY_DIFFER = ("dropout", "lr", "weight_decay", "epochs", "patience", "temperature")  # even if a family declares them


def of_one_shape(jobs: Sequence[Trial]) -> list[list[Trial]]:
    """Groups of networks that may be able to train side by side. Each other trial is a group of its own."""
    groups: dict[Hashable, list[Trial]] = defaultdict(list)
    for job in jobs:
        family, config = job.read_family(), job.config
        own = [parameter.name for parameter in family.parameters if parameter.name not in _MAY_DIFFER]
        shape = family.version, *(config.get(name) for name in (*own, "variant", "tokens", "start", "batch"))
        groups[shape if family.is_network and family.trusted and not job.snapshot else job.number].append(job)
    return list(groups.values())


def run_together(trainings: Sequence[Training], limits: Sequence[Limits], score: Score) -> list[Progress]:
    """What `Training.run` gives for each. If it raises, they must be made anew and run one at a time."""
    running = {training: _member(training) for training in trainings}
    # Each of them waits for the others' share of every step.
    shared = {
        each: replace(own, seconds=own.seconds * len(trainings)) for each, own in zip(trainings, limits, strict=True)
    }
    for training in trainings:
        training.begin(score)
    while running:
        stacked = list(running)
        with closing(Stack(list(running.values()))) as stack:
            while len(running) == len(stacked):
                for training, loss in zip(stacked, stack.epoch(stacked[0].progress.epoch), strict=True):
                    if not training.goes_on_after(loss, shared[training], score):
                        del running[training]
    return [training.end() for training in trainings]


def _member(training: Training) -> Member:
    (branch, train), *others = training.networks
    if others or not isinstance(branch.head, NetworkHead):
        raise CannotStack("it has two networks, or runs in the sandbox")
    return Member(branch.head, train)
