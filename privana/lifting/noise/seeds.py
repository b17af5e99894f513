"""Seeds outside the function. One that can be guessed, or read in the code, makes the noise known."""

from __future__ import annotations

import ast
import functools
import hashlib
import linecache
import os
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from privana.lifting.noise import mersenne
from privana.lifting.noise.streams import GLOBAL, GLOBALS, SOURCES, stream_of
from privana.lifting.packages import PURE_PACKAGES, is_library, package_of

GUESSABLE_BITS = 64
"""A seed of no more bits may be a date, a time or a hash, or be found by trying each."""
_PLAIN = (int, float, str, bytes, np.integer)


def guessable_seed(source: Any, spaces: Iterable[dict[str, Any]]) -> str | None:
    """Words that name the generator's seed, if an attacker with the code of these modules can find it."""
    scripts = [script for space in spaces if (script := _Script.of(space))]
    if source in GLOBALS:
        name = "np.random" if source is GLOBAL else "random"
        places = (place for script in scripts if script.is_file for place in script.seedings(source))
        return next((f"{name}, which is seeded by {place}" for place in places), None)
    kind = f"a {type(source).__name__}"
    seed = _seed_of(source)
    bits = sum(int(word).bit_length() for word in np.ravel(np.array(seed, object))) if _whole(seed) else 0
    if seed is not None and bits <= GUESSABLE_BITS:
        return f"{kind} that was made with the seed {seed!r}"
    for script in scripts:
        if _whole(seed) and script.numbers.issuperset(np.ravel(np.array(seed, object)).tolist()):
            return f"{kind} whose seed, {seed!r}, stands in the code"
        for place in script.makings(source):
            return f"{kind} that was made by {place}"
    if isinstance(source, np.random.RandomState) and source._bit_generator.seed_seq is None:
        return f"{kind} that was given a seed"  # too long ago to be worked out
    return None


def _whole(seed: Any) -> bool:
    return seed is not None and not isinstance(seed, bytes | str)


def _seed_of(source: Any) -> Any:
    stream = getattr(source, "_bit_generator", stream_of(source))
    if isinstance(stream, random.Random):
        return _as_text(mersenne.seed_of(stream.getstate()[1][:-1]))
    sequence = getattr(stream, "seed_seq", stream)
    if sequence is not None:
        return getattr(sequence, "entropy", None)
    state = stream.state["state"]
    if isinstance(stream, np.random.MT19937):
        return mersenne.seed_of(tuple(state["key"].tolist()))
    return state["key"].tolist() if isinstance(stream, np.random.Philox) else None


def _as_text(seed: int | None) -> Any:
    """Python seeds with text by appending its hash. Other bytes are taken as the number that they spell."""
    raw = (seed or 0).to_bytes(((seed or 0).bit_length() + 7) // 8)
    text = raw[:-64]
    if hashlib.sha512(text).digest() != raw[-64:]:
        return seed
    readable = text.isascii() and text.decode().isprintable() and len(text) < 32
    return text.decode() if readable else int.from_bytes(text)


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> tuple[list[ast.AST], dict[str, ast.expr], frozenset[int]]:
    """What runs at the top level, the last value assigned to each name there, and all whole numbers."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return [], {}, frozenset()
    top = list(_executed(tree.body))
    values = {name: node.value for node in top for name in _targets(node)}  # type: ignore[attr-defined]
    numbers = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return top, values, frozenset(number for number in numbers if isinstance(number, int))


def _executed(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
            yield from _executed(ast.iter_child_nodes(node))


def _targets(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [target.id for target in targets if isinstance(target, ast.Name)]
    return []


class _Script:
    """The top level of a module: its source, and the values that its names now have."""

    def __init__(self, space: dict[str, Any], file: str):
        self._space, self._file = space, file
        self.is_file = "__file__" in space
        self._top, self._values, self.numbers = _parsed("".join(linecache.getlines(file, space)))

    @staticmethod
    def of(space: dict[str, Any]) -> _Script | None:
        """A notebook has no file. Its cells are taken from the functions that they define."""
        functions = (
            x for x in space.values() if isinstance(x, types.FunctionType) and x.__globals__ is space
        )
        file = space.get("__file__") or next((x.__code__.co_filename for x in functions), None)
        return _Script(space, file) if file else None

    def _place(self, call: Any) -> str:
        return f"{ast.unparse(call)} in {os.path.basename(self._file)}, line {call.lineno}"

    def _value(self, node: ast.AST) -> Any:
        """What a dotted name stands for. Nothing is run to find out."""
        if isinstance(node, ast.Attribute):
            return getattr(self._value(node.value), "__dict__", {}).get(node.attr)
        return self._space.get(node.id) if isinstance(node, ast.Name) else None

    def _is_constant(self, node: ast.AST, depth: int = 0) -> bool:
        """Whether whoever has the code can work the expression out."""
        if isinstance(node, ast.Constant):
            return node.value is not None
        if isinstance(node, ast.Name) and node.id in self._values:
            return depth < 8 and self._is_constant(self._values[node.id], depth + 1)
        if isinstance(node, ast.Name | ast.Attribute) and (value := self._value(node)) is not None:
            small = isinstance(value, _PLAIN) and len(repr(value)) <= 20  # a setting from another module
            return small or package_of(value) in PURE_PACKAGES and not isinstance(value, (*_PLAIN, *SOURCES))
        if isinstance(node, ast.Name):
            return node.id in ("int", "abs", "sum", "len", "ord", "str", "bytes", "dict")
        if isinstance(node, ast.Call) and not (node.args or node.keywords or _is_method_of_call(node)):
            return False
        return all(self._is_constant(child, depth) for child in ast.iter_child_nodes(node))

    def seedings(self, source: Any) -> Iterator[str]:
        """Where a global generator is seeded with a constant, directly or by a helper."""
        for call in self._top:
            if isinstance(call, ast.Call) and self._seeds(call, source, self._is_constant):
                yield self._place(call)

    def _seeds(self, call: ast.Call, source: Any, is_constant: Any, depth: int = 0) -> bool:
        function, given = self._value(call.func), [*call.args, *(word.value for word in call.keywords)]
        if function is (np.random.seed if source is GLOBAL else random.seed):
            return bool(given) and is_constant(given[0])
        own = isinstance(function, types.FunctionType) and not is_library(package_of(function))
        if not own or depth > 3 or not (script := _Script.of(function.__globals__)):
            return False
        code = function.__code__
        known = all(map(is_constant, given)) and None not in (function.__defaults__ or ())[len(given) :]
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

        def inside(node: ast.AST) -> bool:
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            return known if names.intersection(parameters) else script._is_constant(node)

        return any(
            script._seeds(inner, source, inside, depth + 1) for inner in _calls_in(code, script._space)
        )

    def makings(self, source: Any) -> Iterator[str]:
        """Where a name of the module is given this generator, made or seeded with constants."""
        names = [name for name in self._values if self._space.get(name) is source]
        calls = [self._values[name] for name in names]
        for call in self._top:
            if isinstance(call, ast.Call) and ast.unparse(call.func) in [f"{name}.seed" for name in names]:
                calls.append(call)
        for call in calls:
            given = [*call.args, *call.keywords] if isinstance(call, ast.Call) else []
            if given and all(map(self._is_constant, given)):
                yield self._place(call)


def _is_method_of_call(call: ast.Call) -> bool:
    """As in ``sha256(b"x").digest()``, and unlike ``SeedSequence()``."""
    return isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Call | ast.Constant)


def _calls_in(code: types.CodeType, space: dict[str, Any]) -> list[ast.Call]:
    return _calls_by_function("".join(linecache.getlines(code.co_filename, space))).get(code.co_name, [])


@functools.lru_cache(maxsize=16)
def _calls_by_function(source: str) -> dict[str, list[ast.Call]]:
    try:
        functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError:
        return {}
    return {each.name: [x for x in _executed(each.body) if isinstance(x, ast.Call)] for each in functions}
