"""What a search says before its first trial: its budget, its data, and what will count as success."""

from nightbridge.db.record import Record
from nightbridge.study.settings import Settings
from nightbridge.text import duration


def opening_lines(record: Record, settings: Settings, openings: int) -> list[str]:
    """`openings` counts how often these test videos have been scored, in any run."""
    study, budget, videos = record.study, settings.budget, record.study.facts["videos"]
    limit = duration(budget.time) + (f" or {budget.trials} trials" if budget.trials else "")
    so_far = f"in all; {record.finished()} trials are done" if record.counts() else "at most"
    thresholds = ", ".join(f"{name} {100 * value:.10g}%" for name, value in study.thresholds.items())
    return [
        f"Searching in {record.folder.path} for {limit} {so_far}.",
        f"{videos['train']} videos train, {videos['val']} validate and {videos['test']} are sealed.",
        *study.facts["notes"],
        f"The registered thresholds on the test split: {thresholds}.",
        _openings(openings),
    ]


def _openings(count: int) -> str:
    if not count:
        return "The test videos have never been opened."
    times = "once" if count == 1 else f"{count} times"
    return f"Some or all of the test videos have been opened {times}, in this or other runs."
