"""How long it takes to read a large run, and how long its prompt is: python -m benchmarks.reading"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nightbridge.db.record import read_run
from nightbridge.llm.prompts.writer import Prompter
from nightbridge.llm.sizes import SERVER_PROMPT
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from tests.report.runs import SHAPE, make_run

SMALL = 100
COMMANDS = (
    "status",
    "leaderboard",
    "leaderboard --sort v2t_r1",
    "leaderboard --where family=mlp --meets",
    "leaderboard --all --format json",
    "show",
    "compare",
    "report",
    "to-optuna --replace",
)


def seconds(command: str, run: Path) -> float:
    """From the launch of a new process to its end."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "nightbridge", *command.split(), run], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def prompt_length(run: Path) -> int:
    with read_run(run) as record:
        settings, space = LLM(**record.study.settings["llm"]), Space(SHAPE)
        trials = {trial.number: trial for trial in record.trials(metrics=False)}
        return len(Prompter(settings, record, space, trials).write(SERVER_PROMPT, 3, space.defaults()[0])[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = [make_run(Path(folder) / name, n) for name, n in (("small", SMALL), ("large", options.trials))]
        print(f"| | {SMALL} trials | {options.trials:,} trials |\n|---|---|---|")
        for command in COMMANDS:
            medians = [statistics.median(seconds(command, run) for _ in range(options.repeats)) for run in runs]
            print("| `{}` | {:.2f} s | {:.2f} s |".format(command, *medians), flush=True)
        sizes = [(run / "report.html").stat().st_size / 1e6 for run in runs]
        print("| the page's size | {:.1f} MB | {:.1f} MB |".format(*sizes))
        print("| the LLM's prompt, in characters | {:,} | {:,} |".format(*map(prompt_length, runs)))


if __name__ == "__main__":
    main()
