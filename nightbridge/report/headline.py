"""The winner beside the references, for the first screen: all on test once it is judged, on validation until then."""

from dataclasses import dataclass

from nightbridge.evaluation.intervals import Interval
from nightbridge.report.overview import Overview
from nightbridge.report.verdict import values

CLIP = "untrained CLIP"


@dataclass(frozen=True)
class Bar:
    """One system's objective."""

    system: str
    value: float
    is_winner: bool = False


@dataclass(frozen=True)
class Lead:
    """The winner's objective minus a reference's. A verdict gives it a paired interval."""

    system: str
    value: float
    interval: Interval | None


def _own(view: Overview) -> dict[str, float | None]:
    if view.verdict:
        return values(view.verdict["metrics"])
    return view.winner.metrics if view.winner else {}


def _references(view: Overview) -> dict[str, float]:
    """Those that have the objective. Untrained CLIP has none where it would retrieve its own frames."""
    scores = view.study.reference_scores
    if view.verdict:
        scores = {system: values(found) for system, found in view.verdict["references"].items()}
    objectives = {system: found.get(view.study.objective) for system, found in scores.items()}
    return {system: value for system, value in objectives.items() if value is not None}


def bars(view: Overview) -> list[Bar]:
    own = _own(view)
    found = [Bar(system, value) for system, value in _references(view).items()]
    if (alone := own.get("clip_alone")) is not None:
        found.append(Bar("its CLIP part alone", alone))
    if view.winner and (value := own.get(view.study.objective)) is not None:
        found.append(Bar(f"trial {view.winner.number}", value, is_winner=True))
    return sorted(found, key=lambda bar: -bar.value)


def lead(view: Overview) -> Lead | None:
    """Over untrained CLIP. Where that is no reference, or too weak a one as for moments, over the strongest."""
    references, own = _references(view), _own(view).get(view.study.objective)
    if own is None or not references:
        return None
    if CLIP in references and view.study.registration.task == "videos":
        system = CLIP
    else:
        system = max(references, key=references.__getitem__)
    interval = view.verdict["against"].get(system) if view.verdict else None
    return Lead(system, own - references[system], interval)
