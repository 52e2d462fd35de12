import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.db import schema
from nightbridge.db.record import T
from nightbridge.db.rows import Trial
from nightbridge.report.formatting import grid, screen_width
from nightbridge.report.table import trials_frame
from nightbridge.report.verdict import verdict_lines
from tests.report.runs import call, judge_winner, make_run, prose, writing
from tests.tools import nightbridge

HOSTILE = "=cmd|' /C calc'!A0 [bold red]loud[/] \x1b[2J\x1b]0;title\x07"


def listed(run, *flags):
    return nightbridge("leaderboard", run, "--format", "json", *flags).json()


def test_the_leaderboard_is_best_first_and_marks_what_meets_the_thresholds(run):
    rows = listed(run, "--all")
    statuses = [row["status"] for row in rows]
    assert len(rows) == 60
    assert statuses == sorted(statuses, key=["complete", "pruned", "failed"].index)
    complete = [row for row in rows if row["status"] == "complete"]
    assert complete == sorted(complete, key=lambda row: -row["metrics"]["t2v_mean"])
    assert listed(run) == complete[:20]
    meeting = [row for row in complete if row["metrics"]["t2v_r1"] >= 0.25 and row["metrics"]["t2v_r5"] >= 0.5]
    assert 0 < len(meeting) < len(complete)
    assert [row for row in rows if row["meets_thresholds"]] == meeting == listed(run, "--all", "--meets")


def test_table_csv_and_frame_hold_the_same_trials(run):
    rows, table = listed(run, "--all"), nightbridge("leaderboard", run).stdout
    cells = list(csv.DictReader(io.StringIO(nightbridge("leaderboard", run, "--all", "--format", "csv").stdout)))
    assert [int(row["trial"]) for row in cells] == [row["trial"] for row in rows] == list(trials_frame(run)["trial"])
    assert float(cells[0]["t2v_r5"]) == rows[0]["metrics"]["t2v_r5"]
    first = next(line for line in table.splitlines() if line.startswith(f"{rows[0]['trial']}*"))
    assert f"{100 * rows[0]['score']:.1f}" in first.split()
    assert "\nchance " in table and "\nuntrained CLIP " in table


@pytest.mark.parametrize(("measure", "descending"), [("V2T_R1", True), ("t2v_mean_rank", False)])
def test_sorting_puts_the_best_of_any_measure_first(run, measure, descending):
    name = measure.lower()
    everything = [row["metrics"][name] for row in listed(run, "--top", 99)]
    found = [row["metrics"][name] for row in listed(run, "--sort", measure, "--top", 5)]
    assert found == sorted(everything, reverse=descending)[:5]
    assert f"best {name} first" in prose("leaderboard", run, "--sort", measure)


@pytest.mark.parametrize(
    ("flags", "keeps"),
    [
        (["--where", "Family = Ridge, mlp"], lambda row: row["config"]["family"] in ("ridge", "mlp")),
        (["--where", "centre!=yes"], lambda row: not row["config"]["centre"]),
        (["--where", "t2v_r1>=25%"], lambda row: row["metrics"].get("t2v_r1", 0) >= 0.25),
        (["--where", "t2v_r1>=25"], lambda row: row["metrics"].get("t2v_r1", 0) >= 0.25),
        (["--where", "lr<1e-3", "--arm", "agent"], lambda r: r["config"].get("lr", 1) < 1e-3 and r["arm"] == "agent"),
        (["--where", "batch=128"], lambda row: row["config"].get("batch") == 128),
        (["--where", "optimiser!=sgd"], lambda row: row["config"].get("optimiser") != "sgd"),
        (["--where", "variant=VJEPA2_layer20"], lambda row: row["config"]["variant"] == "vjepa2_layer20"),
        (["--where", "trial=3,12"], lambda row: row["trial"] in (3, 12)),
        (["--source", "llm"], lambda row: row["source"] == "llm"),
        (["--status", "failed"], lambda row: row["status"] == "failed"),
    ],
)
def test_filters(run, flags, keeps):
    found = listed(run, "--all", *flags)
    assert found and found == [row for row in listed(run, "--all") if keeps(row)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["leaderboard", "--sort", "t2v_r11"], "Did you mean t2v_r1"),
        (["leaderboard", "--where", "family"], "like family=ridge"),
        (["leaderboard", "--where", "family=forest"], "one of ridge"),
        (["leaderboard", "--where", "family>mlp"], "not a number"),
        (["leaderboard", "--where", "lr>high"], "needs a number"),
        (["show", 10**30], "has no trial"),
    ],
)
def test_mistakes_name_their_remedy(run, arguments, message):
    assert message in nightbridge(arguments[0], run, *arguments[1:], status=2).stderr


@pytest.mark.parametrize("command", ["status", "leaderboard", "show", "compare", "report", "to-optuna"])
def test_a_folder_that_is_no_run_is_refused(tmp_path, command):
    assert "not a run folder" in nightbridge(command, tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["status", "leaderboard", "show", "compare"])
def test_notes_and_references_stand_wherever_scores_do(tmp_path, command):
    said = prose(command, make_run(tmp_path / "run", 8, notes=["An easier task."], test_pool=1000))
    assert "An easier task." in said and "untrained CLIP 70.0" in said
    assert command == "compare" or "test pool of 1000 videos; validation has 160" in said


def test_a_run_without_trials_can_be_read(tmp_path):
    run = make_run(tmp_path / "run", 0, stop="interrupted")
    assert f"nightbridge resume {run}" in nightbridge("status", run).stdout
    assert "No trial is complete yet" in prose("leaderboard", run)
    assert "None of the LLM's proposals has run" in prose("compare", run)
    assert "no complete trial" in nightbridge("show", run, status=2).stderr


def test_status_tells_a_live_run_from_a_dead_one(run):
    def status():
        return nightbridge("status", run, "--format", "json").json()

    with writing(run) as writer:
        writer.change(schema.launches, stop_reason=None)
        writer.save_trial(Trial(60, "running", "baseline", "optuna", {"family": "mlp"}, 0))
        assert (status()["state"], status()["trials"]["running"]) == ("running", 1)
    assert (status()["state"], status()["trials"]["running"], status()["trials"]["interrupted"]) == ("dead", 0, 1)
    assert "killed" in prose("status", run) and status()["next"] == f"nightbridge resume {run}"
    assert "interrupted" in nightbridge("show", run, 60).stdout


def test_status_says_what_went_wrong_with_the_llm(run):
    with writing(run) as writer:
        call(writer, "error", error="the quota is exhausted")
    said = prose("status", run)
    assert "1 of 11 LLM calls failed" in said and "the quota is exhausted" in said
    assert "$0.0220 of $5.00" in said and "27,500 of 2,000,000 tokens" in said


@pytest.mark.parametrize(("r1", "verdict"), [(0.3, "PASS"), (0.26, "INCONCLUSIVE"), (0.2, "FAIL")])
def test_a_verdict_is_shown_for_the_judged_trial_alone(run, r1, verdict):
    assert "not judged. The test split is still sealed." in prose("status", run)
    result = judge_winner(run, r1)
    assert f"{verdict} on the test split, opened once" in prose("status", run)
    text = " ".join(verdict_lines(result))
    assert text.startswith(verdict) and "3.0 points lower" in text and "-11.0 (-15.0 to -7.0)" in text
    with writing(run) as writer:
        writer.change(schema.trials, T.number == 0, score=0.99)
    assert "not judged. The test split has been opened once before" in prose("status", run)


def test_show_gives_the_reasoning_the_curve_and_the_error(run):
    rows = listed(run, "--source", "llm")
    number = next(row["trial"] for row in rows if "epochs" in row["config"])
    shown, data = prose("show", run, number), nightbridge("show", run, number, "--format", "json").json()
    assert f"Guess {number}." in shown and f"Predicted t2v_mean: {100 * data['predicted']:.1f}%" in shown
    assert shown.endswith(f"{100 * data['curve'][-1]['score']:.1f} best")
    assert "Error the loss is not finite" in prose("show", run, 12)


def test_formulas_markup_and_escape_codes_stay_text(run):
    with writing(run) as writer:
        writer.change(schema.proposals, hypothesis=HOSTILE)
        writer.change(schema.trials, T.status == "failed", error=HOSTILE)
        writer.change(schema.study, facts=writer.study.facts | {"notes": [HOSTILE]})
        call(writer, "error", error=HOSTILE)
    for command, *more in (["status"], ["leaderboard"], ["compare"], ["show", 5], ["show", 12]):
        said = prose(command, run, *more)
        assert "[bold red]loud[/]" in said and "\x1b" not in said and "\x07" not in said
    cells = [
        c
        for row in csv.reader(io.StringIO(nightbridge("leaderboard", run, "--all", "--format", "csv").stdout))
        for c in row
    ]
    assert any(cell.startswith("'=cmd") for cell in cells)
    assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)


def test_follow_prints_each_change_and_ends_with_the_search(run):
    command = [sys.executable, "-m", "nightbridge", "leaderboard", run, "--follow", "--top", "1", "--format", "json"]
    with writing(run) as writer:
        writer.change(schema.launches, stop_reason=None)
        follower = subprocess.Popen(command, stdout=subprocess.PIPE)
        first = json.loads(follower.stdout.readline())
        writer.change(schema.trials, T.number == 0, score=0.99)
    rest = follower.communicate(timeout=60)[0]
    assert first[0]["score"] < 0.99 and json.loads(rest)[0]["score"] == 0.99
    assert follower.returncode == 0


def test_reading_imports_no_torch_and_changes_nothing(run, tmp_path):
    script = f"""
import sys
from nightbridge.cli import build
for command in ("status", "leaderboard", "show", "compare", "report -o page.html"):
    build()([*command.split(), {str(run)!r}], standalone_mode=False)
assert not {{"torch", "optuna", "openai"}} & set(sys.modules)
"""
    before = {path: path.read_bytes() for path in run.iterdir()}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, capture_output=True)
    assert {path: path.read_bytes() for path in run.iterdir()} == before


@given(st.lists(st.lists(st.text("ab1.", min_size=1, max_size=18), min_size=3, max_size=3), min_size=2, max_size=14))
def test_a_table_fits_the_screen_and_loses_no_cell(columns):
    lines = grid(columns)
    assert max(map(len, lines)) <= screen_width()
    assert sorted(cell for line in lines for cell in line.split()[1:]) == sorted(c for col in columns[1:] for c in col)


def test_a_cosine_stands_beside_that_of_a_constant_prediction(run):
    said = prose("leaderboard", run, "--sort", "cosine")
    assert "cosine cosine_constant" in said and " 0.920 " in said
