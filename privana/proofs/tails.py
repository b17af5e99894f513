"""When a proven epsilon is attained: beyond the range of the signal, Laplace noise shows all of a shift.

There the density of a signal s plus noise of scale b is in proportion to the mean of exp(s / b). If s rises
by at least m whatever the other inputs are, any output that only such values give has a ratio of exp(m / b)
or more.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from privana.graph import families as f
from privana.graph.node import Array
from privana.proofs.cases import Cases
from privana.proofs.coupling import Coupling, summands
from privana.proofs.spans import Span
from privana.proofs.terms import Term, Terms, under

_STEPS = np.r_[0.0, 4.0 ** np.arange(12)]


def attained(terms: Terms, outputs: Sequence[Term], low: Array, high: Array) -> float:
    """A lower bound on the log ratio between two of some ranges of the one ``input`` under the outputs."""
    everything = under(outputs)
    if not (inputs := [term for term in everything if term.op == "input"]):
        return 0.0
    first, second = np.indices((len(low), len(low))).reshape(2, -1)
    cases = Cases({inputs[0]: Span(low, high, low == high)}, first, second, terms.budget)
    coupling, total = Coupling(cases, outputs), np.zeros(len(first))
    read = [*outputs, *(arg for term in everything if summands(term) is None for arg in term.args)]
    sites = [term for term in dict.fromkeys(read) if term.noisy]
    forms = [coupling.form(site) for site in sites]
    for site, form in zip(sites, forms):
        noise, *more = [term for term in form if term.noisy] or [site]
        if more or noise.op != "noise" or sum(noise in other for other in forms) > 1:
            continue
        weight, (family, scale) = form[noise], coupling.laws[noise]
        signal = {term: w for term, w in form.items() if term is not noise}
        steps = under([site])
        laplace = family is f.LAPLACE or noise.dtype.kind != "f"
        if not laplace or not coupling.can_undo(noise, weight, signal) or any(x.op == "draw" for x in steps):
            continue
        # The two geometric draws of a difference are set to one value, as are two exponentials.
        centred = {x: Span.between(*[int(x.dtype.kind != "f")] * 2) for x in steps if x.op == "noise"}
        span = Cases({inputs[0]: Span(low, high, low == high), **centred}, first, second, terms.budget).span(
            site
        )
        rises, falls = coupling.limits(signal)
        width, gains = abs(float(weight)) * (scale + 1), [np.zeros(len(first))]
        for way, edge, gain in ((1, span.high.max(), rises), (-1, span.low.min(), -falls)):
            if np.isfinite(edge) and _tail_shows(terms, outputs, site, way, edge, width):
                gains.append(gain + gains[0])
        # Where no tail has a gain, the site is left out of the event.
        total += np.max(gains, axis=0) / (abs(float(weight)) * scale)
    return float(total.max())


def _tail_shows(
    terms: Terms, outputs: Sequence[Term], site: Term, way: int, edge: float, width: float
) -> bool:
    """Whether some output that reads the site alone has values that only come from beyond the edge."""
    starts, inside = edge + way * width * _STEPS, np.nextafter(edge, -way * math.inf)
    low, high = np.sort([np.r_[inside, starts], np.r_[-way * math.inf, starts + way * width]], axis=0)
    if site.dtype.kind != "f":
        low, high = np.ceil(low), np.floor(high)
    cases = Cases({site: Span.between(low, high)}, np.zeros(1, int), np.zeros(1, int), terms.budget)
    for output in outputs:
        steps = under([output], {site})
        if site in steps and all(x is site or x.op == "const" or (x.args and x.op != "draw") for x in steps):
            low, high = np.broadcast_arrays(*cases.span(output)[:2], np.r_[0, _STEPS])[:2]
            if ((low[1:] > high[0]) | (high[1:] < low[0])).any():
                return True
    return False
