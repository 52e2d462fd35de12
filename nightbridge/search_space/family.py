"""A family of translators, as its file declares it. The file is only parsed here, never run, so torch stays out."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from nightbridge.files import sha256
from nightbridge.search_space.parameter import Parameter

BUILT_IN = "nightbridge"  # as an author
_LARGEST = 1e30
_ARITHMETIC = (
    *(ast.Constant, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.Compare, ast.cmpop, ast.BoolOp, ast.boolop),
    *(ast.UnaryOp, ast.unaryop, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div),
)


@dataclass(frozen=True)
class Family:
    """Built-in, user-written and LLM-written families are all one file in the form of docs/families.md."""

    name: str
    source: str
    author: str  # nightbridge, user or llm
    trusted: bool  # whether its code may run outside the sandbox
    about: str = ""
    is_network: bool = False  # the product trains it; otherwise it has `fit` and `translate`
    has_loss: bool = False
    takes_span: bool = False  # its network's `forward` has that argument
    parameters: tuple[Parameter, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # what its default configuration changes
    pooled: str = "False"  # a formula: whether it reads only the mean over time
    cost: Mapping[str, str] = field(default_factory=dict)  # formulas: see cost.py

    @cached_property
    def version(self) -> str:
        return sha256(self.source.encode())[:12]

    @property
    def is_built_in(self) -> bool:
        return self.author == BUILT_IN

    @property
    def filename(self) -> str:
        """As tracebacks name it."""
        return f"{self.name}.py"

    def reads_tokens(self, config: Mapping[str, Any]) -> bool:
        return not evaluate(self.pooled, config)


def evaluate(formula: str, names: Mapping[str, Any]) -> float:
    """Arithmetic on parameters and sizes. A name that does not apply is 0, and so is what cannot be computed."""
    evaluator = SimpleEval(names=lambda node: _number(names.get(node.id, 0)), functions={"min": min, "max": max})
    try:
        value = float(evaluator.eval(formula, previously_parsed=parse_formula(formula)))
    except InvalidExpression, ArithmeticError, TypeError, ValueError:
        return 0.0
    return min(value, _LARGEST) if value > 0 else 0.0


def _number(value: Any) -> float:
    return 0.0 if isinstance(value, str) else float(value)


@cache
def parse_formula(formula: str) -> ast.AST:
    """Raises SyntaxError. There is no power and no repeated text, so a stranger's formula is quick whatever it is."""
    tree = ast.parse(formula, mode="eval").body
    for node in ast.walk(tree):
        is_text = isinstance(node, ast.Constant) and not isinstance(node.value, int | float)
        if is_text or not isinstance(node, _ARITHMETIC):
            raise SyntaxError("it may hold numbers, names, + - * /, comparisons, not, if, min and max")
    return tree
