"""The terms for functions of several records. A rule that is unsure gives ``None``."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from privana.engines.solver.terms import INF, Term, Terms, value_of, values_of
from privana.graph.kernels import RELATIVE_ROUNDING
from privana.graph.node import Node

_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "equal": "equal", "close": "close"}
_MIRRORED |= {b: a for a, b in _MIRRORED.items()}
_VARIANCE_PRECISION = 1e-11
"""Libraries reach a variance by other sums than the graph's, which cancel differently."""


def precision_of(node: Node) -> float:
    return max(float(np.finfo(node.dtype).eps), 2.3e-16) if node.dtype.kind == "f" else 2.3e-16


def truth(terms: Terms, x: Term) -> Term:
    return x if x.is_bit else terms.negation(terms.within(x, 0.0, 0.0))


def by_rule(terms: Terms, node: Node, args: Sequence[Term]) -> Term | None:
    a, b, name = args[0], args[-1], node.param
    if node.op == "bucket":
        edges, strict = node.param[0].astype(float).tolist(), node.param[1] == "left"
        below = [terms.within(a, -INF, edge if strict else math.nextafter(edge, -INF)) for edge in edges]
        return None if np.isnan(edges).any() else terms.linear((1.0, terms.negation(x)) for x in below)
    if node.op != "map":
        return None
    kinds = {x.dtype for x in (node, *node.inputs)}
    if any(dtype.kind == "O" or (dtype.kind == "f" and dtype.itemsize < 8) for dtype in kinds):
        exact = name in ("where", "cast") and all(x.step and x.size < 1000 * x.step for x in args)
        if not exact:
            return None
    if node.dtype == bool:
        return _test(terms, name, args)
    if name == "where":
        return _branch(terms, truth(terms, a), args[1], b)
    if name in ("cast", "floor", "ceil", "trunc", "rint", "rint_product"):
        return a if name == "cast" and node.dtype.kind == "f" else _rounded(terms, name, a, b)
    if name in ("floor_divide", "remainder"):
        return _divided(terms, name, a, b)
    if name in ("maximum", "fmin") or (name in ("minimum", "fmax") and not (a.wild or b.wild)):
        return terms.extreme(args, "max" in name)
    if name in ("minimum", "fmax"):
        return terms.negative(terms.extreme(map(terms.negative, args), name == "minimum"))
    if name in ("add", "subtract"):
        return terms.linear([(1.0, a), (1.0 if name == "add" else -1.0, b)], name)
    if name in ("power", "float_power") and b.op == "const":
        name, b = {1.0: "positive", 2.0: "square", 0.5: "" if a.wild else "sqrt"}.get(value_of(b), ""), a
    if name in ("multiply", "square"):
        return terms.multiply(a, b, whole=node.dtype.kind != "f")
    if name == "divide":
        return terms.divide(a, b)
    if name in ("positive", "negative"):
        return a if name == "positive" else terms.negative(a)
    if name in ("absolute", "fabs"):
        return terms.extreme([a, terms.negative(a), terms.false], True)
    if name == "sqrt":
        limits = math.sqrt(max(a.low, 0)), math.sqrt(max(a.high, 0))
        return terms.make("sqrt", [a], None, limits, 0.0, a.wild or a.low < 0, firm=False)
    if name.startswith("bitwise") and a.is_bit and b.is_bit:
        return _test(terms, name, args)
    return None


def _test(terms: Terms, name: str, args: Sequence[Term]) -> Term | None:
    a, b = args[0], args[-1]
    if name in _MIRRORED:
        return _compared(terms, name, a, b)
    if name == "not_equal":
        return (equal := _compared(terms, "equal", a, b)) and terms.negation(equal)
    if name in ("isnan", "isfinite", "isinf"):
        finite = terms.within(a, -1.7e308, 1.7e308, jumps=False) if a.wild else terms.true
        infinite = terms.negation(terms.extreme([finite, terms.isnan(a)], True))
        return {"isnan": terms.isnan(a), "isfinite": finite, "isinf": infinite}[name]
    bits = [truth(terms, x) for x in args]
    if name in ("cast", "logical_not", "invert"):
        return bits[0] if name == "cast" else terms.negation(bits[0])
    if name == "where":
        return terms.where(*bits)
    if name.endswith("xor"):
        return terms.within(terms.linear((1.0, x) for x in bits), 1.0, 1.0)
    if name.endswith(("_and", "_or")) or name in ("add", "multiply", "maximum", "minimum"):
        return terms.extreme(bits, name.endswith("_or") or name in ("add", "maximum"))
    return None


def _compared(terms: Terms, name: str, a: Term, b: Term) -> Term | None:
    if a.op == "const":
        name, a, b = _MIRRORED[name], b, a
    if b.op != "const":
        if a.wild and b.wild:
            return None
        near = name == "close" and not (a.step and b.step and max(a.size, b.size) < 1e7)
        gap = terms.linear([(1.0, a), (-1.0, b)], name, RELATIVE_ROUNDING if near else 2.3e-16, near)
        return terms.within(gap, *_interval(name, 0.0))
    if math.isnan(value := value_of(b)):
        return terms.isnan(a) if name == "close" else terms.false
    if name == "close" and a.step and value % a.step == 0 and abs(value) * RELATIVE_ROUNDING < a.step / 2:
        name = "equal"
    if math.isinf(value) and name == ("less" if value < 0 else "greater"):
        return terms.false
    return terms.within(a, *_interval(name, value), jumps=name != "close")


def _interval(name: str, value: float) -> tuple[float, float]:
    if name == "close":
        width = RELATIVE_ROUNDING * (min(abs(value), 1e9) or 0.1)
        return value - width, value + width
    low = value if "equal" in name else math.nextafter(value, INF)
    high = value if "equal" in name else math.nextafter(value, -INF)
    return -INF if "less" in name else low, INF if "greater" in name else high


def _branch(terms: Terms, test: Term, yes: Term, no: Term) -> Term:
    """A loop's ``if x > best: best = x`` is a maximum."""
    if test.op != "const" and not (yes.wild or no.wild):
        for name in ("greater", "greater_equal", "less", "less_equal"):
            for a, b in ((yes, no), (no, yes)) if test.op in ("within", "local") else ():
                if _compared(terms, name, a, b) is test:
                    return terms.extreme([yes, no], name.startswith("greater") == (a is yes))
    return terms.where(test, yes, no)


def _rounded(terms: Terms, name: str, x: Term, scale: Term) -> Term | None:
    if name == "rint_product":
        x, name = terms.linear([(1.0, terms.multiply(x, scale))], name), "rint"
    if name == "cast" and x.wild:  # what NaN becomes is up to the processor
        finite = terms.within(x, -1.7e308, 1.7e308, jumps=False)
        junk = terms.make("unknown", [x], ("NaN as an integer", None), (-INF, INF), 1.0, firm=False)
        return (whole := _rounded(terms, "trunc", x, x)) and terms.where(finite, whole, junk)
    if x.step == 1:
        return x
    if name == "ceil" or (name in ("cast", "trunc") and x.high <= 0):
        return (down := _rounded(terms, "floor", terms.negative(x), x)) and terms.negative(down)
    if name in ("cast", "trunc") and x.low < 0:
        up, down = _rounded(terms, "ceil", x, x), _rounded(terms, "floor", x, x)
        return up and down and terms.where(terms.within(x, 0.0, INF), down, up)
    if x.size > 2.0**50 and x.size < INF:
        return None
    if name == "rint":
        limits = float(np.ceil(x.low - 0.5)), float(np.floor(x.high + 0.5))
        return terms.make("rint", [x], None, limits, 1.0, x.wild, firm=False, jumps=True)
    return terms.make("floor", [x], None, _floors(x), 1.0, x.wild, firm=x.step > 0, jumps=True)


def _floors(x: Term) -> tuple[float, float]:
    return float(np.floor(x.low)), float(np.floor(x.high))


def _divided(terms: Terms, name: str, a: Term, b: Term) -> Term | None:
    if a.wild or b.wild:
        return None
    if a.step == b.step == 1 and b.op == "const" and b.low > 0:
        limits = float(np.floor(a.low / b.low)), float(np.floor(a.high / b.low))
        whole = terms.make("quotient", [a], b.low, limits, 1.0)
    else:
        ratio = terms.linear([(1.0, terms.divide(a, b))], name)
        whole = terms.make("floor", [ratio], name, _floors(ratio), 1.0, ratio.wild, firm=False, jumps=True)
        if b.low <= 0 <= b.high:
            if not a.step == b.step == 1:
                return None
            whole = terms.make("floor", [ratio], "finite", _floors(ratio), 1.0, firm=False, jumps=True)
            by_zero = terms.unknown("a whole number divided by 0", [a], name)
            whole = terms.where(terms.within(b, 0.0, 0.0), by_zero, whole)
    return (
        whole if name == "floor_divide" else terms.linear([(1.0, a), (-1.0, terms.multiply(whole, b))], name)
    )


def total(terms: Terms, node: Node, items: Sequence[Term]) -> Term:
    """The sum of some items, which ``node`` adds in an order that the real code may not share."""
    source, precision = node.inputs[-1], precision_of(node)
    sources = [source, *source.inputs]
    if node.dtype.kind == "f" and any(x.applies("square", "power") for x in sources):
        spread = _squared_deviations(terms, items)
        parts = spread or [(1.0, x) for x in items]
        found = terms.linear(parts, "variance", max(precision, _VARIANCE_PRECISION), inexact=True)
        found.low = max(found.low, 0.0) if all(x.low >= 0 for x in items) else found.low
        return found
    return terms.linear([(1.0, x) for x in items], node, precision)


def _squared_deviations(terms: Terms, items: Sequence[Term]) -> list[tuple[float, Term]] | None:
    """The sum of ``(x - mean)**2`` over a group, as ``Q - 2 mean S + N mean**2`` of three plain sums."""
    members, centres = [], set()
    for item in items:
        if item is terms.false:
            continue
        inside = terms.true
        if item.op == "where" and item.args[2] is terms.false:
            inside, item = item.args[:2]
        if item.op != "multiply" or (gap := item.args[0]) is not item.args[1] or gap.op != "sum":
            return None
        parts = list(zip(gap.param.weights, gap.args))
        own = [(w, x) for w, x in parts if w == 1 and x.op in ("local", "leaf") and not x.wild]
        if len(own) != 1:
            return None
        members.append((inside, own[0][1]))
        centres.add((gap.param.constant, tuple((-w, x) for w, x in parts if x is not own[0][1])))
    if len(centres) != 1:
        return None
    ((constant, centre),) = centres

    def square(x: Term) -> Term:
        return (
            terms.local(x.param[0], terms.table(values_of(x) ** 2))
            if x.op == "local"
            else terms.multiply(x, x)
        )

    count = terms.linear((1.0, inside) for inside, _ in members)
    first = terms.linear((1.0, terms.where(inside, x, terms.false)) for inside, x in members)
    second = terms.linear((1.0, terms.where(inside, square(x), terms.false)) for inside, x in members)
    mean = terms.divide(first, count)
    if not constant and len(centre) == 1 and centre[0][0] == 1 and _same(centre[0][1], mean):
        some = terms.extreme([count, terms.true], True)
        return [(1.0, second), (-1.0, terms.divide(terms.multiply(first, first), some))]
    mean = terms.linear([*centre, (-constant, terms.true)])
    if mean.wild:
        return None
    if len(centre) == 1 and not constant:
        (factor, base), both = centre[0], terms.multiply(centre[0][1], centre[0][1])
        return [
            (1.0, second),
            (-2 * factor, terms.multiply(base, first)),
            (factor**2, terms.multiply(count, both)),
        ]
    if centre:
        squared = terms.multiply(count, terms.multiply(mean, mean))
        return [(1.0, second), (-2.0, terms.multiply(mean, first)), (1.0, squared)]
    return [(1.0, second), (2 * constant, first), (constant**2, count)]


def _same(a: Term, b: Term) -> bool:
    """Equal as real numbers."""
    if a.op == b.op == "sum":
        return a.args == b.args and a.param[:2] == b.param[:2]
    return a is b or (a.op == b.op == "divide" and all(map(_same, a.args, b.args)))
