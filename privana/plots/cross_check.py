"""Sampled probabilities against exact ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from privana.plots.style import AFTER, ALARM, BEFORE, literal, prepared

if TYPE_CHECKING:
    from privana.queries.cross_check import CrossCheck


def plot_cross_check(check: CrossCheck, ax: Axes | None = None) -> Axes:
    """Each gap in standard errors, against the band that chance allows."""
    ax, table = prepared(ax), check.table
    ax.axhspan(
        -check.threshold, check.threshold, color=BEFORE, alpha=0.25, linewidth=0, label="Allowed by chance"
    )
    for rows, colour, marker, label in (
        (table["agrees"], AFTER, ".", "Agrees"),
        (~table["agrees"] & ~table["frozen"], ALARM, "o", "Disagrees"),
        (table["frozen"], ALARM, "x", "Frozen"),
    ):
        if rows.any():
            ax.plot(table["exact"][rows], table["z"][rows], marker, color=colour, alpha=0.7, label=label)
    ax.set(xlabel="Exact probability", ylabel="Sampled − exact, in standard errors", xlim=(-0.02, 1.02))
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.set_title(literal(f"{check.sampler} against {check.engine}"), pad=28)
    return ax
