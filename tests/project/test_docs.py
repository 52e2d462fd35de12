import re
from pathlib import Path

import pytest

import nightbridge as api
from nightbridge.study.settings import Settings
from tests.tools import nightbridge

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_manual_has_every_parameter_key_and_python_name():
    assert nightbridge("space").stdout in (ROOT / "docs/space.md").read_text()
    manual = (ROOT / "docs/search.md").read_text()
    assert [name for name in (*Settings.model_fields, *api.__all__) if not re.search(rf"[`.]{name}\b", manual)] == []
    assert all(getattr(api, name) for name in api.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_flags_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    code = "\n".join(text.split("`")[1::2])
    for command, rest in re.findall(r"^(?:exec )?nightbridge ([a-z][a-z-]+)([^#\n]*)", code, re.MULTILINE):
        usage = nightbridge(command, "--help").stdout
        assert [flag for flag in re.findall(r"--[a-z-]+", rest) if flag not in usage] == []
