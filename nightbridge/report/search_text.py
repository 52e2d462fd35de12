"""How the search went, in the sentences that the terminal and the page share: its stop, its cost and its LLM."""

from collections import Counter

from nightbridge.db.rows import FINISHED
from nightbridge.report.formatting import command, counted, dollars
from nightbridge.report.overview import Overview
from nightbridge.text import duration, one_line

# For each reason to stop: a headline, and a sentence.
STOPS = {
    "time": ("Time limit", "The time budget was used up."),
    "trials": ("Trial limit", "The budget of trials was used up."),
    "converged": ("Converged", "Nothing had beaten the leader by more than the noise for a long time."),
    "stopped": ("Stopped on request", "`nightbridge stop` ended it."),
    "exhausted": ("Nothing left to try", "No untried configuration was left."),
    "interrupted": ("Interrupted", "It was interrupted."),
    "failures": ("Failing trials", "Too many trials failed in a row."),
    "disk full": ("Disk full", "The disk was full."),
    "error": ("An error", "An error ended it."),
    None: ("Killed", "The search was killed, or its machine went down. Every finished trial is kept."),
}
PLANNED_STOPS = ("time", "trials", "converged", "exhausted", "stopped")


def _stop(view: Overview) -> tuple[str, str]:
    if view.alive:
        return "Still running", "The search is still running."
    return STOPS.get(view.stop_reason, (str(view.stop_reason), ""))


def stop_headline(view: Overview) -> str:
    return _stop(view)[0]


def why_stopped(view: Overview) -> str:
    detail = view.launch.stop_detail if view.launch and view.stop_reason else None
    if not detail:
        return _stop(view)[1]
    if view.stop_reason == "interrupted":
        return f"It was interrupted by {'Ctrl-C' if detail == 'SIGINT' else one_line(detail)}."
    if view.stop_reason == "converged":
        return f"It converged: {one_line(detail)}."
    return f"{_stop(view)[1]} {one_line(detail, 600)}".strip()


def devices(view: Overview) -> str | None:
    workers = Counter(view.devices)
    return ", ".join(f"{one_line(name)} ({counted(count, 'worker')})" for name, count in workers.items()) or None


def time_used(view: Overview) -> str:
    return f"{duration(view.record.elapsed())} of {duration(view.study.settings['budget']['time'])}"


def trials_done(view: Overview) -> str:
    limit = view.study.settings["budget"]["trials"]
    said = f"{view.finished:,} of {counted(limit, 'trial')}" if limit else counted(view.finished, "trial")
    parts = {status: f"{count:,} {status}" for status, count in view.counts.items() if count}
    if ended := [text for status, text in parts.items() if status in FINISHED]:
        said += f" ({', '.join(ended)})"
    if others := [text for status, text in parts.items() if status not in FINISHED]:
        said += f" and {', '.join(others)}"
    return said


def spent(view: Overview) -> str:
    if not view.llm:
        return "No LLM was used."
    spend = view.record.spend()
    token_cap = f" of {view.llm.max_tokens:,}" if view.llm.max_tokens else ""
    tokens = f"{spend.tokens:,}{token_cap} tokens in {counted(spend.calls, 'call')}"
    if spend.usd is None:
        return f"{tokens}; the model has no known price." if spend.calls else f"{tokens}."
    dollar_cap = f" of {dollars(view.llm.max_usd)}" if view.llm.max_usd else ""
    return f"{dollars(spend.usd)}{dollar_cap}; {tokens}."


def baseline(view: Overview) -> str:
    if view.study.settings.get("baseline") == "optuna":
        return "The baseline is stock Optuna, with its TPE sampler, and sees only its own trials."
    return (
        "The baseline is Optuna's TPE, tuned for this task: some of its suggestions borrow values from a leading "
        "trial. It sees only its own trials."
    )


def llm_turns(view: Overview) -> str | None:
    llm = view.llm
    if not llm:
        return None
    said = f"{one_line(llm.model)} proposed {llm.trials:,} of the agent arm's {counted(llm.agent_trials, 'trial')}"
    invalid, repeated = llm.proposals["invalid"], llm.proposals["repeated"]
    if invalid or repeated:
        said += f"; {invalid:,} further proposals were invalid and {repeated:,} repeated"
    return said + "."


def invalid_reasons(view: Overview) -> list[str]:
    """Why the LLM's proposals were invalid, the commonest first."""
    reasons = view.llm.invalid_reasons if view.llm else {}
    return [f"{count:,} x {one_line(reason)}" for reason, count in reasons.items()]


def llm_trouble(view: Overview) -> str | None:
    llm = view.llm
    if not llm:
        return None
    said = []
    if llm.calls["error"]:
        failed = f"{llm.calls['error']:,} of {counted(sum(llm.calls.values()), 'LLM call')} failed"
        said.append(f"{failed}, and the latest is one of them: Optuna fills in." if llm.failing else f"{failed}.")
    if llm.calls["lost"]:
        said.append(f"{counted(llm.calls['lost'], 'call')} went unanswered when the search stopped.")
    if llm.last_error:
        said.append(f"Last problem: {one_line(llm.last_error, 400)}")
    return " ".join(said) or None


def next_command(view: Overview) -> str:
    if view.alive:
        return command("leaderboard", view.run, "--follow")
    planned = view.stop_reason in PLANNED_STOPS
    found_nothing = planned and not view.winner
    if view.last_failure and (found_nothing or view.stop_reason == "failures"):
        return command("show", view.run, view.last_failure.number)
    if found_nothing:
        longer = 2 * view.study.settings["budget"]["time"] + 60
        return command("resume", view.run, "--time", f"{longer:.0f}s")
    if not planned:
        return command("resume", view.run)
    if view.verdict:
        return command("export", view.run, "-o", "model")
    return command("verdict", view.run)
