"""The syntax tree of a function, when its source can be found and is still what was compiled."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import types
from typing import Any, TypeAlias

from privana.spec.expressions import TREE

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
_NOT_MEANING = {"PUSH_NULL", "RESUME", "NOP", "EXTENDED_ARG", "COPY_FREE_VARS", "PRECALL"}


def definition_of(function: types.FunctionType) -> Definition | None:
    if TREE in vars(function):
        return vars(function)[TREE]  # type: ignore[no-any-return]
    code = function.__code__
    return _find(code, "".join(linecache.getlines(code.co_filename, function.__globals__)))


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> dict[int, list[Definition]]:
    found: dict[int, list[Definition]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            found.setdefault(first.lineno, []).append(node)
    return found


@functools.lru_cache(maxsize=512)
def _find(code: types.CodeType, source: str) -> Definition | None:
    """Several lambdas may share a line, and the file may have been edited. The bytecode settles both."""
    for candidate in _definitions(source).get(code.co_firstlineno, ()):
        if _meaning(recompile(copy.deepcopy(candidate), code)) == _meaning(code):
            return candidate
    return None


def recompile(definition: Definition, like: types.CodeType, extra: tuple[str, ...] = ()) -> types.CodeType:
    """Compile a definition, which this changes, with the free variables of ``like`` and the extra ones."""
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)
    if isinstance(definition, ast.FunctionDef):
        definition.name, definition.decorator_list = "_function", []
    outer: Any = ast.parse(f"def _outer({', '.join((*like.co_freevars, *extra))}): pass")
    outer.body[0].body = [definition if isinstance(definition, ast.FunctionDef) else ast.Expr(definition)]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: types.CodeType = compile(
        ast.fix_missing_locations(outer), like.co_filename, "exec", flags, dont_inherit=True
    )
    for _ in range(2):
        code = [inner for inner in code.co_consts if isinstance(inner, types.CodeType)][-1]
    return code


def _meaning(code: types.CodeType) -> list[Any]:
    """The instructions, less what varies with the way in which the same source was compiled."""
    steps: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if step.opname not in _NOT_MEANING:
            value = None if step.opcode in dis.hasjrel else step.argval
            value = (
                _meaning(value)
                if isinstance(value, types.CodeType)
                else value
                if isinstance(value, frozenset)
                else repr(value)
            )
            steps.append((step.opname.replace("METHOD", "ATTR"), value))
    return steps
