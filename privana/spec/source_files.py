"""A function given as the path of its source file, as Privugger takes it."""

from __future__ import annotations

import ast
import linecache
import os
import tokenize
from collections.abc import Callable
from typing import Any

import numpy as np

from privana.errors import SpecificationError


def function_in(path: str | os.PathLike[str]) -> Callable[..., Any]:
    """Run the file, and give its one function that no other in it uses. ``np`` needs no import."""
    file = os.path.abspath(path)
    try:
        with tokenize.open(file) as stream:
            tree = ast.parse(stream.read(), file)
    except (OSError, SyntaxError, ValueError) as error:
        raise SpecificationError(f"function={os.fspath(path)!r} is no Python file to read: {error}") from None
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    used = {
        part.id
        for name, node in defined.items()
        for part in ast.walk(node)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load) and part.id != name
    }
    outermost = [name for name in defined if name not in used]
    if len(outermost) != 1:
        raise SpecificationError(
            f"{file} must define one function to analyse, beside those that it calls, but has "
            f"{', '.join(outermost) or 'none'}. Import the one that you mean, and pass it as function=."
        )
    space = {"__name__": "privana_program", "__file__": file, "np": np}
    linecache.checkcache(file)
    try:
        exec(compile(tree, file, "exec", dont_inherit=True), space)
    except Exception as error:
        raise SpecificationError(f"Running {file} raised {type(error).__name__}: {error}") from error
    return space[outermost[0]]  # type: ignore[return-value]
