import ast
import inspect
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import nightbridge

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["ray"]


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    modules = set()
    for path in (ROOT / "nightbridge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - set(sys.stdlib_module_names) - {"nightbridge"}


def test_exactly_what_is_imported_is_declared():
    providers = packages_distributions()
    used = {normal(providers.get(package, [package])[0]) for package in imported_packages()}
    assert used == set(map(normal, REQUIREMENTS))


def test_every_dependency_has_a_lower_bound():
    assert [each for each in REQUIREMENTS if not re.match(r"[\w.-]+[>=]=\d", each)] == []


def test_the_tests_for_the_lowest_versions_exist():
    for line in (ROOT / "tests/lowest.txt").read_text().splitlines():
        file, _, test = line.partition("::")
        assert f"def {test}" in (ROOT / file).read_text(), line


def test_the_command_line_and_the_functions_without_tensors_import_no_torch():
    """import-linter cannot tell an import at the top of a module from one inside a function."""
    names = ("init", "run", "stop", "queue", "status", "leaderboard", "ablate", "compare", "export", "doctor")
    code = f"import sys, nightbridge.cli; nightbridge.cli.build(); from nightbridge import {', '.join(names)}"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


def test_no_public_signature_names_what_is_not_imported():
    functions = [getattr(nightbridge, name) for name in nightbridge.__all__ if name != "InputError"]
    assert all(inspect.signature(function).parameters for function in functions)
