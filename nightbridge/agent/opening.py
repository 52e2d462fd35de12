"""What a search says before its first trial: its budget, its data, and what will count as success."""

from nightbridge.db.record import Record
from nightbridge.study.settings import Settings
from nightbridge.text import duration


def opening_lines(record: Record, settings: Settings) -> list[str]:
    study, budget, videos = record.study, settings.budget, record.study.facts["videos"]
    limit = duration(budget.time) + (f" or {budget.trials} trials" if budget.trials else "")
    so_far = f"in all; {record.finished()} trials are done" if record.counts() else "at most"
    thresholds = ", ".join(f"{name} {100 * value:.10g}%" for name, value in study.thresholds.items())
    return [
        f"Searching in {record.folder.path} for {limit} {so_far}.",
        f"{videos['train']} videos train, {videos['val']} validate and {videos['test']} are sealed.",
        *study.facts["notes"],
        f"The registered thresholds on the test split: {thresholds}.",
    ]
