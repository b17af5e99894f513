"""The syntax tree of a function, when its source can be found and is still what was compiled."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import types
from collections.abc import Iterator
from typing import Any, TypeAlias

from privana.spec.expressions import TREE

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
_MAGIC_FILES = ("<timed ", "<magic-")
_NOT_MEANING = {"PUSH_NULL", "RESUME", "NOP", "EXTENDED_ARG", "COPY_FREE_VARS", "PRECALL"}


def definition_of(function: types.FunctionType) -> Definition | None:
    if TREE in vars(function):
        return vars(function)[TREE]  # type: ignore[no-any-return]
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if source or not code.co_filename.startswith(_MAGIC_FILES):
        return _find(code, source, code.co_firstlineno)
    found = (_find(code, cell, None) for cell in _magic_cells(function.__globals__))
    return next(filter(None, found), None)


def _magic_cells(space: dict[str, Any]) -> Iterator[str]:
    """The code that was handed to a notebook's magics, latest first. ``%%time`` keeps no source."""
    entries: list[Any] = list(linecache.cache.values())
    stored = ["".join(entry[2]) for entry in entries if len(entry) == 4 and not entry[1]]  # in no file
    shell = space["get_ipython"]() if "get_ipython" in space else None
    for cell in reversed([*space.get("_ih", ()), *stored]):
        if cell.startswith("%%"):
            yield cell.partition("\n")[2]
        elif cell.startswith("get_ipython().run_"):
            for text in _last_arguments(cell):
                yield shell.transform_cell(text) if shell else text


@functools.lru_cache(maxsize=256)
def _last_arguments(cell: str) -> list[str]:
    try:
        calls = [node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Call) and node.args]
    except SyntaxError:
        return []
    return [str(last.value) for call in calls if isinstance(last := call.args[-1], ast.Constant)]


def _mangle(node: ast.AST, owner: str) -> None:
    """Inside a class, Python reads ``__name`` as ``_Class__name``. The tree is made to say so."""

    def mangled(name: str) -> str:
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    for field in ("id", "attr", "arg", "name"):
        if isinstance(name := getattr(node, field, None), str) and not isinstance(node, ast.keyword):
            setattr(node, field, mangled(name))
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> dict[int | None, list[Definition]]:
    """By first line. ``None`` has them all."""
    found: dict[int | None, list[Definition]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            _mangle(node, "")
        elif isinstance(node, ast.FunctionDef | ast.Lambda):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            for line in (first.lineno, None):
                found.setdefault(line, []).append(node)
    return found


@functools.lru_cache(maxsize=512)
def _find(code: types.CodeType, source: str, line: int | None) -> Definition | None:
    """Several lambdas may share a line, and the file may have been edited. The bytecode settles both."""
    for candidate in _definitions(source).get(line, ()):
        with contextlib.suppress(SyntaxError):  # another function's nonlocal names
            if _meaning(recompile(copy.deepcopy(candidate), code)) == _meaning(code):
                return candidate
    return None


def recompile(definition: Definition, like: types.CodeType, extra: tuple[str, ...] = ()) -> types.CodeType:
    """Compile a definition, which this changes, with the free variables of ``like`` and the extra ones."""
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)
    if isinstance(definition, ast.FunctionDef):
        definition.name, definition.decorator_list = "_function", []
        vars(definition)["type_params"] = []  # those in use are among the free variables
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
