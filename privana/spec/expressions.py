"""Expressions: the analyst's own code about one draw, as a string or as a function."""

from __future__ import annotations

import ast
import builtins
import difflib
import inspect
import math
import symtable
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from privana.errors import SpecificationError

Expression: TypeAlias = str | Callable[..., Any]
TREE = "__privana_tree__"
"""The attribute in which a function made from a string keeps its syntax tree."""
_SCOPE = {"np": np, "math": math}


@dataclass(frozen=True)
class Parsed:
    function: Callable[..., Any]
    variables: tuple[str, ...]
    """The variables that it reads. They are the function's arguments."""
    by_keyword: bool
    text: str


def describe(expression: Expression | Sequence[Expression]) -> str:
    """The expression as a user would recognise it."""
    if isinstance(expression, str):
        return expression.strip()
    if callable(expression):
        name = getattr(expression, "__name__", type(expression).__name__)
        return f"{name.strip('<>')}({', '.join(inspect.signature(expression).parameters)})"
    return ", ".join(map(describe, expression))


def parse(expression: Expression, variables: Collection[str]) -> Parsed:
    """Check the expression's syntax and names, and make it a function of the variables that it reads."""
    if isinstance(expression, str):
        return _parse_text(expression.strip(), variables)
    if not callable(expression):
        raise SpecificationError(
            "An expression is a string such as 'ages[0] < 40', or a function such as "
            f"lambda ages: ages[0] < 40; got {expression!r}."
        )
    names = []
    for name, parameter in inspect.signature(expression).parameters.items():
        if name in variables:
            names.append(name)
        elif parameter.default is parameter.empty:
            raise unknown_name(name, describe(expression), variables)
    return Parsed(expression, tuple(names), True, describe(expression))


def unknown_name(name: str, place: str, variables: Collection[str]) -> SpecificationError:
    nearest = difflib.get_close_matches(name, variables, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return SpecificationError(
        f"Unknown name {name!r} in {place!r}.{hint} The variables are {', '.join(variables)}."
    )


def _free_names(table: symtable.SymbolTable) -> list[str]:
    own = [symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()]
    return own + [name for child in table.get_children() for name in _free_names(child)]


def _parse_text(text: str, variables: Collection[str]) -> Parsed:
    if text in variables:  # even a name that is no identifier
        names, source = [text], "lambda value: value"
    else:
        try:
            ast.parse(f"({text}\n)" if text else "", mode="eval")
            free = _free_names(symtable.symtable(f"lambda: ({text}\n)", "<expression>", "eval"))
        except (SyntaxError, ValueError) as error:
            hint = " Write == to compare." if "=" in text and "==" not in text else ""
            raise SpecificationError(f"{text!r} is not a Python expression: {error.args[0]}.{hint}") from None
        for name in free:
            # A bare builtin, such as "id" or "sum", is a mistaken variable name.
            if name not in variables and (name == text or not (name in _SCOPE or hasattr(builtins, name))):
                raise unknown_name(name, text, variables)
        names = [name for name in dict.fromkeys(free) if name in variables]
        source = f"lambda {', '.join(names)}: ({text}\n)"
    tree = ast.parse(source, mode="eval")
    function = eval(compile(tree, "<expression>", "eval"), dict(_SCOPE))
    setattr(function, TREE, tree.body)
    return Parsed(function, tuple(names), False, text)
