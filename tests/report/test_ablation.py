"""`ablate`, the explanation at the end of a search, and `compare` of two runs, on real searches."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pytest

from nightbridge.evaluation.learning_curve import gain_from_twice
from tests.report.runs import prose
from tests.tools import make_store, nightbridge, sql, write_study

GRID = ["family=linear,MLP", "loss=cosine,infonce", "--seeds", 2, "--workers", 1]


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """Features of very uneven scale, so that standardising matters, and a query bank too blunt to matter."""
    folder = tmp_path_factory.mktemp("explained")
    store = make_store(folder / "store", videos=300)
    np.save(store / "vjepa2_a.npy", np.load(store / "vjepa2_a.npy") * np.float32([1000] * 2 + [1] * 22))
    space = {"family": "ridge", "variant": "vjepa2_a", "standardise": True, "bank": "plain", "beta": 0.1, "epochs": 2}
    study = write_study(folder / "study.yaml", store, space=space, confirmation={"finalists": 2, "folds": 2})
    nightbridge("run", study, "--dir", folder / "run", "--trials", 1, "--workers", 1)
    (folder / "run" / "report.html").unlink()  # or every ablation would draw it again
    return folder / "run"


@pytest.fixture(scope="module")
def with_grid(explained, tmp_path_factory):
    run = shutil.copytree(explained, tmp_path_factory.mktemp("grid") / "run")
    return run, nightbridge("ablate", run, *GRID, "--format", "json").json()


def test_the_first_screen_says_which_part_matters_and_what_more_videos_would_add(explained, visit):
    page = visit(explained)
    assert page.locator("#worth .values span").first.inner_text().startswith("standardise +")
    assert "bank=plain" in page.inner_text("#worth .quiet").partition("No clear effect:")[2]
    assert float(page.inner_text("#twice .answer").split()[0]) > 0
    assert "standardise +" in prose("status", explained)


def test_the_parts_are_those_that_the_search_already_fitted(explained, tmp_path):
    run = shutil.copytree(explained, tmp_path / "run")
    fits = sql(run, "SELECT count(*) FROM ablation_fits")
    rows = {tuple(row["change"].items()): row for row in nightbridge("ablate", run, "--format", "json").json()}
    lost, kept = rows[(("standardise", False),)], rows[(("bank", "none"),)]
    assert lost["difference"]["high"] < -0.05 and kept["difference"]["low"] <= 0 <= kept["difference"]["high"]
    assert lost["score"] - lost["base_score"] == pytest.approx(lost["difference"]["value"])
    curve = nightbridge("ablate", run, "--curve", "--format", "json").json()
    assert [row["videos"] for row in curve] == [15, 30, 60] and curve[0]["score"] < curve[2]["score"]
    assert sql(run, "SELECT count(*) FROM ablation_fits") == fits


def test_a_grid_is_whole_and_changes_neither_the_search_nor_the_seal(explained, with_grid):
    run, rows = with_grid
    wanted = [{"family": family, "loss": loss} for family in ("linear", "mlp") for loss in ("cosine", "infonce")]
    assert [row["change"] for row in rows] == wanted
    assert all(
        len(row["seed_scores"]) == 2 and row["score"] == pytest.approx(np.mean(row["seed_scores"])) for row in rows
    )
    assert all(row["kept_ridge"] == (row["epochs"] == 0) for row in rows)
    for query in ("SELECT * FROM trials", "SELECT * FROM verdicts", "SELECT seconds FROM launches"):
        assert sql(run, query) == sql(explained, query)


def test_an_interrupted_grid_fits_only_what_is_missing(with_grid):
    run, rows = with_grid
    before = sql(run, "SELECT id FROM ablation_fits")
    sql(run, "DELETE FROM ablation_fits WHERE id > ?", before[-3][0])
    again = nightbridge("ablate", run, *GRID, "--format", "json")
    assert "2/2 fits" in again.stderr and again.json() == rows


def test_every_format_holds_the_same_scores_and_the_latex_compiles(with_grid, tmp_path):
    run, rows = with_grid
    cells = csv.DictReader(io.StringIO(nightbridge("ablate", run, *GRID, "--format", "csv").stdout))
    assert [(cell["loss"], float(cell["score"])) for cell in cells] == [(r["change"]["loss"], r["score"]) for r in rows]
    tables = [nightbridge("ablate", run, *GRID, "--format", form).stdout for form in ("table", "latex")]
    assert all(f"{100 * row['score']:.1f}" in text for row in rows for text in tables)
    if not shutil.which("pdflatex"):
        pytest.skip("put pdflatex on PATH")
    parts = nightbridge("ablate", run, "--format", "latex").stdout
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{tables[1]}\n{parts}\\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("name", ["figure.pdf", "figure.png", "figure.svg"])
def test_a_figure_replaces_only_an_earlier_figure(explained, tmp_path, name):
    run, path = shutil.copytree(explained, tmp_path / "run"), tmp_path / name
    path.write_text("mine")
    assert "did not make it" in nightbridge("ablate", run, "--figure", path, status=2).stderr
    path.unlink()
    for flags in ([], ["--curve"]):
        nightbridge("ablate", run, *flags, "--figure", path)
    assert path.stat().st_size > 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["loss=cosine,mse"], "has no effect on trial 0"),
        (["family=forest"], "one of ridge"),
        (["whitten=0"], "did you mean whiten"),
        (["family"], "like family=ridge,mlp"),
        (["--seeds", 0], "--seeds must be"),
        (["--figure", "figure.doc"], "ends in .png"),
        ([f"{name}={','.join('0.' + str(n) for n in range(40))}" for name in ("whiten", "penalty")], "1,600 cells"),
    ],
)
def test_mistakes_name_their_remedy(explained, arguments, message):
    assert message in nightbridge("ablate", explained, *arguments, status=2).stderr


def test_the_gain_from_more_videos_shrinks_towards_a_perfect_score():
    assert gain_from_twice({100: 0.2, 200: 0.4, 400: 0.5}) == pytest.approx(0.05)
    assert 0 < gain_from_twice({100: 0.3, 200: 0.6, 400: 0.95}) < 0.05
    assert gain_from_twice({100: 0.3, 200: 0.4, 400: 0.39}) == 0
    assert gain_from_twice({100: 0.2, 200: 0.3}) is None


def test_two_runs_are_compared_in_pairs_without_opening_the_test_split(real_runs, explained, run):
    fused, failed = real_runs("fused"), real_runs("failed")
    found = nightbridge("compare", fused, failed, "--format", "json").json()
    scores = [nightbridge("show", each, "--format", "json").json()["score"] for each in (fused, failed)]
    gap = found["difference"]
    assert gap["value"] == pytest.approx(scores[0] - scores[1], abs=1e-6) and gap["low"] < gap["value"] < gap["high"]
    assert "On the same test videos" in prose("compare", fused, failed)
    assert "cannot be told apart" in prose("compare", explained, explained)
    assert "validation videos differ" in prose("compare", explained, run)
    assert not sql(explained, "SELECT 1 FROM verdicts") and len(sql(fused, "SELECT 1 FROM verdicts")) == 1
    assert "different tasks" in nightbridge("compare", fused, real_runs("moments"), status=2).stderr
