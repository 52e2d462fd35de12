import pytest

from nightbridge.db import schema
from nightbridge.db.record import T
from tests.report.runs import call, judge_winner, make_run, prose, writing
from tests.tools import nightbridge

HOSTILE = "</script><script>alert(1)</script><img src=missing.png onerror=alert(2)> {{ 7 * 7 }} <!-- $\\frac$"


def column(page, name):
    return page.locator(f"tr.trial td[data-column={name}]").all_text_contents()


def test_the_first_screen_answers_the_five_questions(visit, run):
    page, best = visit(run), nightbridge("show", run, "--format", "json").json()
    answers = {
        "#verdict": ["Not judged", f"nightbridge verdict {run}"],
        "#best": [f"Trial {best['trial']}: {best['config']['family']}", f"{100 * best['score']:.1f}%"],
        "#against": [f"{100 * (best['score'] - 0.7):+.1f} points", "validation"],
        "#cost": ["1m00s", "$0.02", "60 trials"],
        "#stop": ["The budget of trials was used up"],
        "#summary .note": ["The clips were joined."],
    }
    for part, phrases in answers.items():
        text, box = page.inner_text(part), page.locator(part).bounding_box()
        assert all(phrase in text for phrase in phrases), text
        assert box["y"] + box["height"] < 720
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).map(image => image.alt)")
    assert drawn == [
        "Recall against pool size",
        "Cosine against Recall",
        "Best so far, by trials",
        "Best so far, by compute",
        "How its predictions held",
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_leaderboard_sorts_filters_and_opens_trials(visit, run):
    page, rows = visit(run), nightbridge("leaderboard", run, "--all", "--format", "json").json()
    assert len(column(page, "trial")) < 60
    page.click("#more")
    assert [int(cell.split()[0]) for cell in column(page, "trial")] == [row["trial"] for row in rows]
    recalls = sorted(row["metrics"]["t2v_r1"] for row in rows if row["metrics"])
    for order in (recalls[::-1], recalls):
        page.click("th[data-column=t2v_r1]")
        assert column(page, "t2v_r1") == [f"{100 * value:.1f}" for value in order] + ["-"] * 3
    page.select_option("#column", "t2v_mean_rank")
    ranks = sorted(row["metrics"]["t2v_mean_rank"] for row in rows if row["metrics"])
    assert column(page, "t2v_mean_rank") == [f"{rank:.1f}" for rank in ranks] + ["-"] * 3

    page.select_option("#source", "llm")
    page.fill("#text", "optimiser=adamw,sgd")
    trained = [row for row in rows if row["source"] == "llm" and "optimiser" in row["config"]]
    assert sorted(int(cell.split()[0]) for cell in column(page, "trial")) == sorted(row["trial"] for row in trained)
    page.click(f"#trial-{trained[0]['trial']}")
    assert f"Guess {trained[0]['trial']}." in page.inner_text(".detail")
    assert len(page.get_attribute(".detail polyline", "points").split()) == trained[0]["config"]["epochs"] + 1
    page.fill("#text", "")
    page.check("#meets")
    assert set(column(page, "meets")) == {"yes"}


def test_text_from_captions_and_the_llm_stays_text(visit, tmp_path):
    run = make_run(tmp_path / "run", 20, notes=[HOSTILE], labels=[HOSTILE])
    with writing(run) as writer:
        winner = writer.winner()
        examples = [{"caption": HOSTILE, "video": HOSTILE, "rank": rank, "top": HOSTILE} for rank in (1, 9)]
        writer.add(schema.checkpoints, trial=winner.number, kind="best", path="", sha256="", bytes=0, examples=examples)
        writer.add(schema.audits, trial=winner.number, result={"sentences": [HOSTILE], "rows": [[HOSTILE]] * 2})
        writer.change(schema.proposals, hypothesis=HOSTILE)
        writer.change(schema.trials, T.number == 12, error=HOSTILE)
        writer.change(schema.trials, T.number == winner.number, metrics=winner.metrics | {f"retention_{HOSTILE}": 0.5})
        call(writer, "error", error=HOSTILE)
    page = visit(run)
    page.click("#more")
    page.click("#trial-5")
    page.click("#trial-12")
    for part, times in {"#summary": 2, "#board tbody": 2, "#examples": 5, "#retention": 3}.items():
        assert page.inner_text(part).count(HOSTILE) == times
    assert page.locator("script").count() == 2
    assert page.evaluate("[...document.images].every(image => image.src.startsWith('data:') && image.naturalWidth)")


@pytest.mark.parametrize(("r1", "verdict"), [(0.26, "INCONCLUSIVE"), (0.2, "FAIL")])
def test_a_judged_run_shows_test_scores_with_intervals(visit, run, r1, verdict):
    judge_winner(run, r1)
    page = visit(run)
    assert page.inner_text("#verdict .answer") == verdict
    assert f"{100 * r1:.1f} ({100 * r1 - 4:.1f} to {100 * r1 + 4:.1f})" in page.inner_text("#verdict table")
    assert page.inner_text("#against .answer") == "-11.0 points (-15.0 to -7.0)"


def test_a_search_that_has_just_begun_has_a_page(visit, tmp_path):
    run = make_run(tmp_path / "run", 0, stop=None)
    with writing(run):
        page = visit(run)
    assert page.locator("#summary .answer").all_inner_texts()[:2] == ["Not judged", "None yet"]
    assert page.inner_text("#stop .answer") == "Still running"
    assert visit(run).inner_text("#stop .answer") == "Killed"


def test_the_page_never_replaces_the_record_or_follows_a_link_out(run, tmp_path):
    before, outside = (run / "study.db").read_bytes(), tmp_path / "private.html"
    outside.write_text("mine")
    (run / "report.html").symlink_to(outside)
    assert "points outside" in nightbridge("report", run, status=2).stderr
    assert "part of a run's record" in nightbridge("report", run, "-o", run / "study.db", status=2).stderr
    assert "did not make it" in nightbridge("report", run, "-o", tmp_path, status=2).stderr
    assert "cannot be written" in nightbridge("report", run, "-o", outside / "page.html", status=2).stderr
    assert (run / "study.db").read_bytes() == before and outside.read_text() == "mine"


def test_a_search_whose_trials_all_failed_says_why(visit, tmp_path):
    run = make_run(tmp_path / "run", 8, stop="failures")
    with writing(run) as writer:
        writer.change(schema.trials, status="failed", score=None, metrics={}, error="out of memory")
        writer.change(schema.launches, stop_detail="The last: out of memory.")
    page = visit(run)
    assert "Too many trials failed in a row. The last: out of memory." in page.inner_text("#stop")
    assert f"nightbridge show {run} 7" in page.inner_text("#stop")
    assert column(page, "meets") == ["failed"] * 8
    assert "trial 7, the latest: out of memory" in prose("status", run)
