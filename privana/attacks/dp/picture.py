"""What the plot of an audit shows. It is drawn from fresh outputs, and is no part of the bounds."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from privana.attacks.dp.draws import world_of
from privana.attacks.dp.witness import Witness
from privana.attacks.outputs import Outputs, distinct_rows
from privana.attacks.two_worlds import best_test, tails
from privana.budget import Budget
from privana.errors import SpecificationError
from privana.graph.node import Array
from privana.graph.plan import Plan
from privana.lifting.model import Model, analyse
from privana.proofs import Guarantee
from privana.spec.program import Program

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 20_000
_SECONDS = 3.0
_BINS = 40
_MOST_NAMED = 12


def _values(program: Program, seed: int) -> list[Any]:
    def work(model: Model) -> list[Any]:
        plan, budget = Plan(model.output.nodes), Budget(_SECONDS)
        count = int(np.clip(budget.calls(plan.cost.seconds + 1e-5 * len(plan.outputs) + 1e-9), 20, _DRAWS))
        leaves = plan.run(count, np.random.default_rng(seed))
        return [model.output.layout.decode([leaf[i] for leaf in leaves]) for i in range(count)]

    return analyse(program, work)


def _binned(
    values: list[Any], both: Outputs, scores: Array, words: str
) -> tuple[Array, Array, list[str], str]:
    """The bin of each draw, or -1; the edges; a name for each bin if the outputs are few; what is binned."""
    first, codes = distinct_rows(np.c_[both.form, both.numbers])
    plain = len(both.forms) == 1 and both.numbers.shape[1] == 1
    if len(first) <= _MOST_NAMED:
        order = np.argsort(both.numbers[first, 0] if plain else -np.bincount(codes), kind="stable")
        with np.printoptions(legacy="1.25"):
            names = [reprlib.repr(values[i]) for i in first[order]]
        return np.argsort(order)[codes], np.arange(len(first) + 1), names, "Output"
    x = both.numbers[:, 0] if plain else scores
    finite = x[np.isfinite(x)]
    low, high = np.quantile(finite, [0.002, 0.998]) if len(finite) else (0.0, 1.0)
    edges = np.histogram_bin_edges([low, high], _BINS)
    if (finite == finite.round()).all():
        step = math.ceil((high - low + 1) / _BINS)
        edges = np.arange(math.floor(low) - 0.5, high + step, step)
    bins = np.where((x >= edges[0]) & (x <= edges[-1]), edges[1:-1].searchsorted(x, "right"), -1)
    return bins, edges, [], "Output" if plain else words.capitalize()


def plot_audit(
    program: Program,
    witness: Witness,
    guarantee: Guarantee,
    claim: tuple[float, float] | None,
    proven: tuple[float, float],
    axes: Sequence[Axes] | None,
) -> tuple[Axes, Axes]:
    import matplotlib.pyplot as plt

    from privana.plots.privacy import plot_laws, plot_trade_off

    if axes is not None and np.size(np.array(axes, object)) != 2:
        raise SpecificationError("The plot of an audit has two panels, so axes is a pair of axes.")
    drawn = [_values(world_of(program, inputs, Budget()).program, i) for i, inputs in enumerate(witness.pair)]
    outputs = [Outputs.of(values) for values in drawn]
    score = best_test(outputs[0], outputs[1], lambda likely, unlikely: likely - unlikely).event.score
    held = [one.halves()[1] if score.fitted else one for one in outputs]
    shares = np.array([np.r_[counts / len(one), 0] for counts, one in zip(tails(*map(score, held))[1], held)])
    shares = shares if shares[0].sum() >= shares[1].sum() else 1 - shares

    values, both = drawn[0] + drawn[1], Outputs.joined(outputs)
    bins, edges, names, label = _binned(
        values, both, score(both), "A fitted score" if score.fitted else score.words
    )
    sides = np.split(bins, [len(drawn[0])])
    laws = np.array([np.bincount(side[side >= 0], minlength=len(edges) - 1) / len(side) for side in sides])
    members = (np.flatnonzero(bins == k)[:50] for k in range(len(edges) - 1))
    event = [sum(witness.event(values[i]) for i in rows) / max(len(rows), 1) for rows in members]

    limits = {} if claim is None else {f"Claimed: ε = {claim[0]:.3g}": [claim]}
    if proven[0] < math.inf:
        more = [(epsilon, guarantee.delta(epsilon)) for epsilon in np.linspace(0, proven[0], 30).tolist()]
        limits[f"Proven: ε = {proven[0]:.3g}"] = [proven, *more]
    left, right = (
        plt.subplots(1, 2, figsize=(10, 4), layout="constrained", width_ratios=[3, 2])[1]
        if axes is None
        else axes
    )
    chances = witness.chances[0].value, witness.chances[1].value
    title = f"The event has the chances {chances[0]:.3g} and {chances[1]:.3g}"
    return plot_laws(edges, laws, event, names, label, title, left), plot_trade_off(
        shares, chances, limits, right
    )
