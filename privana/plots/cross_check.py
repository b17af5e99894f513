"""Sampled probabilities against exact ones."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes

from privana.plots.style import AFTER, ALARM, BEFORE, literal, prepared


def plot_cross_check(
    table: pd.DataFrame, threshold: float, sampler: str, engine: str, ax: Axes | None = None
) -> Axes:
    """Each gap in standard errors, against the band that chance allows."""
    ax = prepared(ax)
    ax.axhspan(-threshold, threshold, color=BEFORE, alpha=0.25, linewidth=0, label="Allowed by chance")
    for rows, colour, marker, label in (
        (table["agrees"], AFTER, ".", "Agrees"),
        (~table["agrees"] & ~table["frozen"], ALARM, "o", "Disagrees"),
        (table["frozen"], ALARM, "x", "Frozen"),
    ):
        if rows.any():
            ax.plot(table["exact"][rows], table["z"][rows], marker, color=colour, alpha=0.7, label=label)
    ax.set(xlabel="Exact probability", ylabel="Sampled − exact, in standard errors", xlim=(-0.02, 1.02))
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.set_title(literal(f"{sampler} against {engine}"), pad=28)
    return ax
