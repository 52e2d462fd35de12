"""What the views say of a run must be true of it, and writing them must cost the user nothing."""

import csv
import io

import pytest

from nightbridge.db import schema
from nightbridge.db.record import T
from nightbridge.report.page import refresh_report
from tests.report.runs import make_run, propose, prose, writing
from tests.tools import nightbridge


@pytest.mark.parametrize("name", ["study.yaml", "notes.html", "run/report.html"])
def test_a_report_never_replaces_a_file_of_the_users(run, name, capsys):
    mine = run.parent / name
    mine.write_text("<title>mine</title>")
    flags = [] if mine.parent == run else ["-o", mine]
    assert "did not make it" in nightbridge("report", run, *flags, status=2).stderr
    if not flags:
        refresh_report(run)
        assert "The report was not written" in capsys.readouterr().err
    assert mine.read_text() == "<title>mine</title>"


def test_a_report_replaces_an_earlier_one(tmp_path):
    for name in ("first", "second"):
        nightbridge("report", make_run(tmp_path / name, 0), "-o", tmp_path / "page.html")
    assert "<h1>second</h1>" in (tmp_path / "page.html").read_text()


def test_a_network_that_kept_epoch_0_is_shown_as_a_ridge(run, visit):
    with writing(run) as writer:
        config = {"family": "mlp", "variant": "vjepa2_layer20", "start": "ridge", "epochs": 9}
        writer.change(schema.trials, T.number == 4, config=config, best_epoch=0, score=0.99)
    texts = [prose(command, run) for command in ("leaderboard", "status", "show")]
    page = visit(run)
    for text in (*texts, page.inner_text("#best"), page.inner_text("#trial-4")):
        assert "ridge (mlp, epoch 0)" in text
    first = nightbridge("leaderboard", run, "--format", "json").json()[0]
    assert (first["translator"], first["config"]["family"]) == ("ridge", "mlp")
    rows = csv.DictReader(io.StringIO(nightbridge("leaderboard", run, "--format", "csv").stdout))
    assert next(rows)["translator"] == "ridge"


def test_status_names_the_devices_the_stop_and_why_proposals_were_invalid(run):
    with writing(run) as writer:
        writer.change(schema.launches, devices=["cuda:0", "cuda:0", "cuda:1"], stop_reason="converged")
        for _ in range(2):
            propose(writer, "A guess.", status="invalid")
        writer.change(schema.proposals, schema.proposals.c.status == "invalid", reason="lr must be in 0..1")
    said = prose("status", run)
    assert "cuda:0 (2 workers), cuda:1 (1 worker)" in said and "2 x lr must be in 0..1" in said
    assert "Nothing had beaten the leader" in said and said.endswith(f"nightbridge verdict {run}")
    with writing(run) as writer:
        writer.change(schema.launches, stop_detail="no gain beyond the noise in the last 9 trials")
    assert "stopped. It converged: no gain beyond the noise in the last 9 trials." in prose("status", run)


def test_a_reference_that_lacks_the_objective_is_no_headline(run, visit):
    with writing(run) as writer:
        references = writer.study.reference_scores
        del references["untrained CLIP"]["t2v_mean"]
        writer.change(schema.study, reference_scores=references)
    assert "untrained CLIP" not in prose("status", run)
    card = visit(run).inner_text("#against").lower()
    assert "against chance" in card and "untrained clip" not in card
