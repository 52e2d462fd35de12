import functools
import shutil

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.moments import join
from nightbridge.features.store import open_store
from tests.report.runs import make_run
from tests.tools import make_store, nightbridge, write_study


@pytest.fixture(scope="session")
def _made_up(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("made-up") / "run", 60, notes=["The clips were joined."])


@pytest.fixture
def run(_made_up, tmp_path):
    """Sixty made-up trials, which the test may change."""
    return shutil.copytree(_made_up, tmp_path / "run")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("put chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    """Write a run's page and open it offline. Any request, console message or dialog fails the test."""
    context, problems = browser.new_context(offline=True, viewport={"width": 1280, "height": 720}), []

    def open_report(run):
        page, path = context.new_page(), tmp_path / f"page-{len(context.pages)}.html"
        nightbridge("report", run, "-o", path)
        page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or problems.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(path.as_uri())
        page.set_default_timeout(10_000)
        return page

    yield open_report
    context.close()
    assert not problems


@pytest.fixture(scope="session")
def real_runs(tmp_path_factory):
    """Real, judged searches on generated stores, by name. Each is made when first asked for; change none."""
    folder = tmp_path_factory.mktemp("real")
    store, ridge = make_store(folder / "store", videos=300), {"family": ["ridge"]}
    (store / "encoders.json").write_text('{"clip": {}}')
    studies = {
        "passed": {"space": {"family": ["ridge", "mlp"], "epochs": [3]}, "confirmation": {"finalists": 2, "folds": 2}},
        "failed": {"space": ridge, "thresholds": {"t2v_r1": "99%", "t2v_r5": "99.5%"}},
        "fused": {"space": ridge, "inputs": ["vjepa2", "clip"]},
        "moments": {"space": ridge, "task": "moments", "thresholds": {"moment_r1": "20%"}},
    }

    @functools.cache
    def real_run(name):
        features = join(open_store(store), folder / "joined") if name == "moments" else store
        study = write_study(folder / f"{name}.yaml", features, **{"confirmation": {"finalists": 0}} | studies[name])
        nightbridge("run", study, "--dir", folder / name, "--trials", 24 if name == "passed" else 3, "--workers", 1)
        nightbridge("verdict", folder / name, status=None)
        return folder / name

    return real_run
