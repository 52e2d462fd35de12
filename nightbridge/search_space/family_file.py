"""Reading a family's file without running it. Every mistake is reported with its line."""

import ast
import re
from dataclasses import replace
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from nightbridge.errors import InputError
from nightbridge.search_space.declaration import OPTIONAL, SECOND_STAGE, SHARED, START, TRAINING
from nightbridge.search_space.family import BUILT_IN, Family, parse_formula
from nightbridge.search_space.parameter import Parameter
from nightbridge.search_space.parameter_entry import in_place_of, read_entry
from nightbridge.text import one_line

MAX_SOURCE_BYTES, MAX_PARAMETERS = 200_000, 50
FIRST = "ridge"  # the default family, and the start of networks
COSTS = ("fit", "step", "video", "activations")
SIZES = ("steps", "inputs", "outputs", "examples", "extras")  # what a formula may name beside parameters
_BUILT_IN_FOLDER = Path(__file__).parents[1] / "translators" / "families"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_LITERALS = {"PARAMETERS": (dict,), "DEFAULTS": (dict,), "COST": (dict,), "USES": (list, tuple), "POOLED": (bool, str)}


class _Mistake(Exception):
    def __init__(self, node: ast.AST | None, message: str) -> None:
        super().__init__(message)
        self.line = getattr(node, "lineno", 1)


@cache
def built_in_families() -> dict[str, Family]:
    """Every file in translators/families: ridge, the other closed forms, then the networks."""
    paths = sorted(_BUILT_IN_FOLDER.glob("[!_]*.py"))
    families = [_parse(path.stem, path.read_text(), BUILT_IN, trusted=True) for path in paths]
    return {each.name: each for each in sorted(families, key=lambda each: (each.name != FIRST, each.is_network))}


def read_family_file(name: str, path: Path) -> Family:
    """A file that the user's own study names, which is therefore trusted."""
    if not path.is_file():
        raise InputError(f"families: {name} is to be in {path}, and there is no such file.")
    try:
        with path.open("rb") as file:
            source = decode_source(file.read(MAX_SOURCE_BYTES + 1))
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not Python source ({one_line(error)}). Save it as UTF-8.") from None
    return read_family(name, source, "user", trusted=True, label=str(path))


def read_family(name: str, source: str, author: str, *, trusted: bool = False, label: str | None = None) -> Family:
    """A family from a user, an LLM or a stranger's run. `label` is what a message calls the file."""
    if not _NAME.fullmatch(name):
        raise InputError(f"A family's name is up to 40 lower-case letters, digits and _, not {one_line(name, 60)!r}.")
    if name in built_in_families() or name == "clip":
        raise InputError(f"{name} is the name of a built-in family. Choose another.")
    label = label or f"{name}.py"
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise InputError(f"{label}: a family's file may hold {MAX_SOURCE_BYTES:,} bytes at most.")
    try:
        return _parse(name, source, "llm" if author == "llm" else "user", trusted=trusted)
    except _Mistake as mistake:
        raise InputError(f"{label}, line {mistake.line}: {mistake}.") from None
    except SyntaxError as error:
        raise InputError(f"{label}, line {error.lineno or 1}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{label} cannot be read as Python: {one_line(error)}.") from None


def _parse(name: str, source: str, author: str, *, trusted: bool) -> Family:
    tree = ast.parse(source)
    compile(tree, name, "exec", dont_inherit=True)  # some syntax errors are found only now
    nodes = _top_level(tree)
    is_network = _is_network(nodes)
    literals = {key: _literal(key, nodes[key]) for key in _LITERALS if key in nodes}
    parameters = _used(literals.get("USES", ()), nodes.get("USES"))
    parameters |= _declared(literals.get("PARAMETERS", {}), nodes.get("PARAMETERS"), is_network, parameters)
    supplied = {each.name: each for each in (*SHARED, *((START, *TRAINING) if is_network else SECOND_STAGE))}
    known = supplied | parameters
    pooled = _formula(literals.get("POOLED", False), nodes.get("POOLED"), known)
    if unknown := [key for key in literals.get("COST", {}) if key not in COSTS]:
        raise _Mistake(nodes["COST"], f"COST has {one_line(unknown[0], 40)!r}; its keys are {', '.join(COSTS)}")
    return Family(
        name,
        source,
        author,
        trusted,
        about=one_line((ast.get_docstring(tree) or "").partition("\n\n")[0], 300),
        is_network=is_network,
        has_loss=is_network and "loss" in nodes,
        takes_span=is_network and _takes_span(nodes["Network"]),
        parameters=tuple(parameters.values()),
        defaults=_defaults(literals.get("DEFAULTS", {}), nodes.get("DEFAULTS"), known),
        pooled=pooled,
        cost={key: _formula(text, nodes["COST"], known) for key, text in literals.get("COST", {}).items()},
    )


def _top_level(tree: ast.Module) -> dict[str, ast.AST]:
    """Each name that the file binds: for an assignment its value, otherwise the statement."""
    found: dict[str, ast.AST] = {}
    for node in tree.body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found[name] = node
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if node.value:
                found[name] = node.value
            case ast.ImportFrom(names=aliases):
                found |= {alias.asname or alias.name: node for alias in aliases}
    return found


def _is_network(nodes: dict[str, ast.AST]) -> bool:
    if "Network" in nodes and "fit" in nodes:
        raise _Mistake(nodes["fit"], "a family has either `Network`, or `fit` and `translate`, not both")
    if "Network" in nodes:
        return True
    if "fit" not in nodes or "translate" not in nodes:
        forms = (
            "`class Network(torch.nn.Module)`, or `def fit(train, config)` and `def translate(state, tokens, config)`"
        )
        raise _Mistake(nodes.get("fit") or nodes.get("translate"), f"a family needs {forms}")
    return False


def _takes_span(network: ast.AST) -> bool:
    methods = [node for node in getattr(network, "body", ()) if isinstance(node, ast.FunctionDef)]
    return any(argument.arg == "span" for node in methods if node.name == "forward" for argument in node.args.args)


def _literal(name: str, node: ast.AST) -> Any:
    try:
        value = ast.literal_eval(node)
    except ValueError, TypeError:
        computed = (part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Call | ast.BinOp))
        message = f"{name} must be a literal, with no names, calls or arithmetic: it is read without running the file"
        raise _Mistake(next(computed, node), message) from None
    if not isinstance(value, _LITERALS[name]):
        raise _Mistake(node, f"{name} must be a {' or '.join(kind.__name__ for kind in _LITERALS[name])}")
    return value


def _used(names: list[Any], node: ast.AST | None) -> dict[str, Parameter]:
    offered = {each.name: each for each in OPTIONAL}
    offered |= {each.name: replace(each, needs=()) for each in SHARED if each.name == "whiten_floor"}
    if unknown := [name for name in names if str(name) not in offered]:
        raise _Mistake(node, f"USES has {one_line(unknown[0], 40)!r}; it may name {', '.join(offered)}")
    return {name: offered[name] for name in names}


def _declared(
    entries: dict[Any, Any], node: ast.AST | None, is_network: bool, used: dict[str, Parameter]
) -> dict[str, Parameter]:
    if len(entries) > MAX_PARAMETERS:
        raise _Mistake(node, f"a family may have {MAX_PARAMETERS} parameters at most")
    training = {each.name: each for each in TRAINING} if is_network else {}
    taken = {"family", "version", *(each.name for each in SHARED)}
    if is_network:
        taken |= {START.name, *(name for name, each in training.items() if each.limits is None)}
    else:
        taken |= {each.name for each in SECOND_STAGE}
    keys = {key.value: key for key in getattr(node, "keys", ()) if isinstance(key, ast.Constant)}
    found: dict[str, Parameter] = {}
    for name, entry in entries.items():
        try:
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise InputError("a parameter's name is up to 40 lower-case letters, digits and _")
            if name in taken:
                raise InputError("nightbridge supplies a parameter of that name. Rename yours, or use DEFAULTS")
            parameter = read_entry(name, entry, used | found)
            found[name] = in_place_of(training[name], parameter) if name in training else parameter
        except InputError as error:
            raise _Mistake(keys.get(name, node), f"PARAMETERS, {one_line(name, 40)}: {error}") from None
    return found


def _defaults(given: dict[Any, Any], node: ast.AST | None, known: dict[str, Parameter]) -> dict[str, Any]:
    if unknown := [name for name in given if name not in known or name == "variant"]:
        raise _Mistake(node, f"DEFAULTS has {one_line(unknown[0], 40)!r}, which this family cannot set")
    try:
        return {name: known[name].widest().read(value) for name, value in given.items()}
    except InputError as error:
        raise _Mistake(node, f"DEFAULTS: {error}") from None


def _formula(given: object, node: ast.AST | None, known: dict[str, Parameter]) -> str:
    formula = str(given)
    try:
        names = {part.id for part in ast.walk(parse_formula(formula)) if isinstance(part, ast.Name)}
    except SyntaxError as error:
        raise _Mistake(node, f"{one_line(formula, 60)!r} is not a formula: {error.msg}") from None
    if unknown := sorted(names - {*known, *SIZES, "min", "max"}):
        raise _Mistake(node, f"{one_line(unknown[0], 40)} is neither a parameter nor one of {', '.join(SIZES)}")
    return formula
