"""The prior beside the posterior."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from privana.plots.style import AFTER, BEFORE, literal, prepared

_SIDES = {"prior": ("Before the release", BEFORE), "posterior": ("After the release", AFTER)}
_MOST_BARS = 24


class Shown(NamedTuple):
    """The fields of a ``Belief`` that are drawn."""

    secret: str
    kind: str
    table: pd.DataFrame
    exact: bool
    quantiles: dict[str, Any] | None


def plot_belief(belief: Shown, ax: Axes | None = None) -> Axes:
    """Densities for a continuous secret, and otherwise bars with their intervals."""
    ax = prepared(ax)
    ax.set_xlabel(literal(belief.secret))
    if belief.kind == "summary":
        _densities(belief, ax)
    else:
        by_label = belief.kind == "values" or belief.table.index.nlevels > 1 and belief.table.max().max() <= 1
        ax.set_ylabel("Probability" if by_label else "Mean of each element")
        numeric = belief.table.index.dtype.kind in "iuf"
        (_points if numeric and len(belief.table) > _MOST_BARS else _bars)(belief, ax)
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _densities(belief: Shown, ax: Axes) -> None:
    assert belief.quantiles is not None
    for side, (label, colour) in _SIDES.items():
        quantiles = belief.quantiles[side]
        low, high = quantiles[[2, -3]]
        if high - low <= 1e-9 * abs(high):
            ax.axvline(low, color=colour, linewidth=3, label=f"{label}: certain")
            continue
        edges = np.linspace(low, high, 60 if belief.exact else 30)
        whole = (quantiles == quantiles.round()).all()
        edges = np.unique(edges.round()) + 0.5 if whole and high - low > 1 else edges
        below = np.interp(edges, quantiles, np.linspace(0, 1, len(quantiles)))
        ax.stairs(np.diff(below) / np.diff(edges), edges, fill=True, alpha=0.7, color=colour, label=label)
    ax.set_ylabel("Density")


def _points(belief: Shown, ax: Axes) -> None:
    table, chances = belief.table, belief.kind == "values"
    if chances:  # leave out the tails that would not show
        visible = np.flatnonzero((table[list(_SIDES)] > 1e-3 * table[list(_SIDES)].max()).any(axis=1))
        table = table.iloc[visible[0] : visible[-1] + 1]
    for side, (label, colour) in _SIDES.items():
        ax.plot(table.index, table[side], ".", color=colour, label=label)
        if chances:
            ax.fill_between(table.index, table[side], step="mid", color=colour, alpha=0.3, linewidth=0)
        if not belief.exact:
            ax.vlines(table.index, table[f"{side}_low"], table[f"{side}_high"], color=colour, alpha=0.4)
    if chances:
        ax.set_ylim(bottom=0)


def _bars(belief: Shown, ax: Axes) -> None:
    largest = belief.table[list(_SIDES)].max(axis=1).to_numpy().argsort(kind="stable")[-_MOST_BARS:]
    table = belief.table.iloc[np.sort(largest)]
    if len(table) < len(belief.table):
        ax.set_xlabel(f"{ax.get_xlabel()} (the {len(table)} highest of {len(belief.table):,})")
    places = np.arange(len(table))
    for shift, (side, (label, colour)) in zip((-0.2, 0.2), _SIDES.items()):
        ax.bar(places + shift, table[side], 0.4, color=colour, label=label)
        if not belief.exact:
            ax.vlines(places + shift, table[f"{side}_low"], table[f"{side}_high"], color="black", linewidth=1)
    names = [literal(name, 24) for name in table.index]
    crowded = len(names) * max(map(len, names)) > 60
    ax.set_xticks(places, names, rotation=45 * crowded, ha="right" if crowded else "center")
