"""A function that prints or saves its release, and returns nothing, would seem to reveal nothing."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from typing import Any

from privana.errors import SpecificationError
from privana.lifting.probes import Probes
from privana.values.layouts import Labelled, Opaque, Value

_WRITES = {"print", "pprint", "write", "write_text", "writerows", "dump", "save", "savetxt", "savefig"}
_WRITES |= {f"to_{kind}" for kind in ("csv", "json", "excel", "parquet", "pickle", "html")}
_EXAMPLES = 8


def refuse_no_result(function: Callable[..., Any], output: Value, probes: Probes) -> None:
    """Refuse a function that always returns ``None``. One that only mostly does has a release."""
    if isinstance(output.layout, Labelled):
        silent = output.layout.labels == (None,)
    else:
        silent = isinstance(output.layout, Opaque) and _never_returns(function)
        silent = silent and all(example is None for example in probes.examples(output, _EXAMPLES))
    if silent:
        raise SpecificationError(
            f"{getattr(function, '__name__', 'The function')} always returns None. Only what it returns is "
            "analysed, not what it prints or saves: return what is published."
        )


def _never_returns(function: Any) -> bool:
    """Whether each way out gives ``None``, or the only one gives the result of writing something."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return False
    steps = list(dis.get_instructions(code))
    gives_none = [
        step.argval is None
        if step.opname == "RETURN_CONST"
        else before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target
        for before, step in zip(steps, steps[1:])
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    ]
    return all(gives_none) or (len(gives_none) == 1 and bool(_WRITES & set(code.co_names)))
