"""The parts of the views that show what others wrote or made: notebooks, families, pictures, tables and progress."""

import os
import pty
import subprocess
import sys

import numpy as np
from rich.cells import cell_len

import nightbridge as api
from nightbridge.db import schema
from nightbridge.db.record import T
from nightbridge.db.writer import now
from nightbridge.evaluation.intervals import Tally
from nightbridge.report.formatting import table
from tests.features.stores import add_clips, make_tiny_encoders
from tests.report.runs import make_run, prose, writing
from tests.tools import nightbridge

FIRST = """import torch

PARAMETERS = {"heads": {"choices": [1, 4], "default": 4}}


class Network(torch.nn.Linear):
    def __init__(self, config, steps, inputs, outputs):
        super().__init__(inputs, outputs)

    def forward(self, tokens):
        return super().forward(tokens.mean(1))
"""
SECOND = FIRST.replace("tokens.mean(1))", "tokens.amax(1))  # </pre><script>alert(1)</script>")


def test_a_written_family_is_shown_with_its_parent_its_diff_and_its_measured_effect(visit, tmp_path):
    run = make_run(tmp_path / "run", 8)
    with writing(run) as writer:
        parent = writer.save_family("pooled", FIRST, "user")
        origin = {"parent": "pooled", "parent_version": parent, "hypothesis": "Peaks matter."}
        version = writer.save_family("peaks", SECOND, "llm", **origin)
        config = {"family": "peaks", "version": version, "variant": "vjepa2_layer20", "heads": 4}
        writer.change(schema.trials, T.number == 5, config=config)
        writer.change(schema.proposals, base=0)
        for trial, hits in ((0, 4), (5, 5)):
            writer.save_tally(trial, Tally(np.full(50, hits), np.full(50, 10)))
        writer.add(schema.notebooks, created_at=now(), text="Established:\n<b>peaks</b> help")
    page = visit(run)
    page.click("#families summary >> text=peaks")
    page.fill("#text", "heads=4")
    page.click("#trial-5")
    for text in (prose("show", run, 5), " ".join(page.inner_text("main").split())):
        assert "was written by the LLM, from pooled" in text and "Peaks matter." in text
        assert "- return super().forward(tokens.mean(1)) + return super().forward(tokens.amax(1)) # </pre>" in text
        assert "+10.0 (" in text and "against trial 0, from which it started" in text
    assert page.inner_text("#notebook blockquote") == "Established:\n<b>peaks</b> help"
    assert nightbridge("show", run, 5, "--format", "json").json()["written_family"]["source"] == SECOND
    for test in ("family=peaks", "heads>2"):
        assert [
            row["trial"] for row in nightbridge("leaderboard", run, "--where", test, "--format", "json").json()
        ] == [5]
    nightbridge("to-optuna", run)


def test_a_failed_example_shows_both_videos(visit, run, tmp_path):
    store, captions = tmp_path / "store", tmp_path / "captions.csv"
    captions.write_text("video_id,caption\ncat,a cat\ndog,a dog\n")
    videos = add_clips(tmp_path / "videos", "cat", "dog")
    api.extract(videos, store, captions=[captions], crops=0, **make_tiny_encoders(tmp_path))
    with writing(run) as writer:
        examples = [{"caption": "a cat", "video": "cat", "rank": 2, "top": "dog", "top_caption": "a dog"}]
        row = {"kind": "best", "path": "", "sha256": "", "bytes": 0, "examples": examples}
        writer.add(schema.checkpoints, trial=writer.winner().number, **row)
        writer.change(schema.study, facts=writer.study.facts | {"store": str(store)})
    page = visit(run)
    drawn = page.eval_on_selector_all("#examples img", "all => all.filter(i => i.naturalWidth).map(i => i.alt)")
    assert drawn == ["A frame of cat", "A frame of dog"] and "First came dog: a dog" in page.inner_text("#examples")


def test_a_table_lines_up_wide_characters_and_cuts_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = table([["name", "score"], ["猫の動画", "1.5"], ["[red]x[/]", ""], ["", "22.5"]])
    assert lines[2] == "[red]x[/]" and {cell_len(line) for line in lines} == {9, 16}
    assert table([["a" * 50, "1" * 50]]) == ["a" * 50 + "  " + "1" * 50]


def test_a_progress_bar_that_ends_early_gives_the_cursor_back():
    script = "from nightbridge.features.progress import Progress; bar = Progress(9, '[b]clips'); bar.advance(4)"
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "4/9" in shown and "[b]clips" in shown and shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
