"""The whole product on the bundled store."""

import itertools
from pathlib import Path

from nightbridge.agent.history import merit
from nightbridge.agent.verdict import verdict
from nightbridge.api.runs import PLANNED_ENDS, run
from nightbridge.db.record import T, read_run
from nightbridge.errors import InputError
from nightbridge.features.progress import say
from nightbridge.report.formatting import command
from nightbridge.report.leaderboard import leaderboard_lines
from nightbridge.report.overview import Overview
from nightbridge.report.page import write_report
from nightbridge.report.verdict import verdict_lines
from nightbridge.text import printable

STORE = Path(__file__).parents[1] / "demo_store"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STUDY = {
    "features": STORE,
    "thresholds": {"t2v_r1": "25%", "t2v_r5": "60%"},
    "llm": {"model": f"local:{MODEL}", "batch": 1, "prompt_tokens": 400},
}


def demo(folder: Path | None = None, time: str = "75s") -> None:
    from huggingface_hub import snapshot_download

    names = (Path("nightbridge-demo" + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    folder = folder or next(name for name in names if not name.exists())
    say(
        "The demo's clips are rendered shapes, encoded by the real V-JEPA 2 and CLIP, and its LLM is tiny "
        f"({MODEL}, a download of 270 MB), so its hypotheses mean little. It shows how the tool works, not what a "
        "strong model finds on real video."
    )
    snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], token=False)  # outside the budget
    outcome = run(STUDY, folder, time=time)
    if outcome.reason not in PLANNED_ENDS:
        raise InputError(f"The demo stopped early ({outcome.reason}). To carry on: {command('resume', folder)}")
    with read_run(folder) as record:
        view = Overview(record)
        of_the_llm = record.best(3, T.source == "llm")
        shown = {trial.number: trial for trial in (*record.best(5), record.chosen(), *of_the_llm)}
        print("The best trials, the winner, and the best that the LLM proposed.")
        print("\n".join(leaderboard_lines(view, sorted(shown.values(), key=merit))), end="\n\n")
    print("\n".join(verdict_lines(verdict(folder))))
    model = Path(f"{folder}-model")
    print(printable(f"\nOpen {write_report(folder)}, or take the winner away and search the demo's clips with it:"))
    print(printable(f"  {command('export', folder, '-o', model)}"))
    print(printable(f"  {command('query', model, STORE, 'a red circle moves left')}"))
