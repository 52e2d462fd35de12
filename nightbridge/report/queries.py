"""What the views ask of a run's database, beyond what `Record` gives every caller."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from nightbridge.db import schema
from nightbridge.db.record import Record, T
from nightbridge.db.rows import FINISHED, Trial

CurvePoint = tuple[int, float | None, float]  # epoch, loss, score
SHOWN_REASONS = 5


@dataclass(frozen=True)
class LlmActivity:
    """What became of the LLM's calls and proposals. Its fields are the `llm` keys of `status --format json`."""

    model: str | None
    max_usd: float | None
    max_tokens: int | None
    calls: dict[str, int]  # by status
    proposals: dict[str, int]  # by status
    invalid_reasons: dict[str, int]  # the commonest first
    trials: int  # finished trials that it proposed
    agent_trials: int  # finished trials of its arm
    failing: bool  # whether the latest call failed
    last_error: str | None


def count_by(record: Record, column: ColumnElement[str], *where: ColumnElement[bool]) -> dict[str, int]:
    """How many rows hold each value of `column`, the commonest first."""
    query = select(column, func.count()).where(*where).group_by(column).order_by(func.count().desc(), column)
    return dict(record.fetch(query))


def llm_activity(record: Record) -> LlmActivity | None:
    """None if the run never had an LLM."""
    calls, proposals = schema.calls.c, schema.proposals.c
    settings = record.study.settings["llm"] or {}
    calls_by_status = count_by(record, calls.status)
    if not settings and not calls_by_status:
        return None
    latest = record.last(schema.calls, calls.status != "pending")
    trouble = record.last(schema.calls, calls.error.is_not(None))
    from_llm = proposals.source == "llm"
    proposals_by_status = count_by(record, proposals.status, from_llm)
    reasons = count_by(record, proposals.reason, from_llm, proposals.status == "invalid", proposals.reason.is_not(None))
    turns = count_by(record, T.source, T.arm == "agent", T.status.in_(FINISHED))
    return LlmActivity(
        model=settings.get("model") or (latest.model if latest else None),
        max_usd=settings.get("max_usd"),
        max_tokens=settings.get("max_tokens"),
        calls=dict.fromkeys(("ok", "error", "lost", "pending"), 0) | calls_by_status,
        proposals=dict.fromkeys(("run", "waiting", "invalid", "repeated"), 0) | proposals_by_status,
        invalid_reasons=dict(list(reasons.items())[:SHOWN_REASONS]),
        trials=turns.get("llm", 0),
        agent_trials=sum(turns.values()),
        failing=latest is not None and latest.status == "error",
        last_error=trouble.error if trouble else None,
    )


def last_failure(record: Record) -> Trial | None:
    found = record.trials(T.status == "failed", order=[T.number.desc()], limit=1)
    return found[0] if found else None


def opened_trials(record: Record) -> list[int]:
    """The trial of each opening of the test split that this run made."""
    return [row.trial for row in record.fetch(select(schema.verdicts.c.trial).order_by(schema.verdicts.c.id))]


def example_queries(record: Record, trial: Trial) -> list[dict[str, Any]]:
    """The validation queries that a trial answers best and worst. They are kept with its checkpoint."""
    kept = schema.checkpoints
    row = record.last(kept, kept.c.trial == trial.number, kept.c.kind == "best")
    return row.examples if row else []


def ablations(record: Record, trial: Trial) -> dict[str, dict[str, Any]]:
    """The latest finished ablation of each kind: parts, grid and curve."""
    return {row.kind: row.result for row in record.rows(schema.ablations, schema.ablations.c.trial == trial.number)}


def proposals_by_id(record: Record) -> dict[int | None, Row[Any]]:
    return {row.id: row for row in record.rows(schema.proposals)}


def curves_by_trial(record: Record) -> dict[int, list[CurvePoint]]:
    found = defaultdict(list)
    for row in record.rows(schema.curves):
        found[row.trial].append((row.epoch, row.loss, row.score))
    return found
