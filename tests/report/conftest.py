import shutil
import sys
from dataclasses import dataclass

import pytest
from playwright.sync_api import sync_playwright

from nightbridge.cli import main
from tests.report.runs import make_run


@dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def prose(self):
        """The output with its line breaks undone."""
        return " ".join(self.out.split())


@pytest.fixture
def read(capsys, monkeypatch):
    """The command line, in this process."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["nightbridge", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = Output(ended.value.code, *capsys.readouterr())
        assert output.code == code, output.err
        return output

    monkeypatch.setenv("COLUMNS", "100")
    return run


@pytest.fixture(scope="session")
def _made_up(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("made-up") / "run", 60, notes=["The clips were joined."])


@pytest.fixture
def run(_made_up, tmp_path):
    """Sixty made-up trials, which the test may change."""
    return shutil.copytree(_made_up, tmp_path / "run")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, read):
    """Write a run's page and open it offline. Any request, console message or dialog fails the test."""
    context, problems = browser.new_context(offline=True, viewport={"width": 1280, "height": 720}), []

    def open_report(run):
        page, path = context.new_page(), run.parent / f"page-{len(context.pages)}.html"
        read("report", run, "-o", path)
        page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or problems.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(path.as_uri())
        page.set_default_timeout(10_000)
        return page

    yield open_report
    context.close()
    assert not problems
