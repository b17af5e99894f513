"""Leakage against a parameter of a release, with its intervals."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from privana.estimate import Estimate


def plot_estimates(
    x: Sequence[float], curves: Mapping[str, Sequence[Estimate]], ax: Axes | None = None
) -> Axes:
    """One line for each curve, with a bar for each interval. An end that has no bound gets an arrow."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    for name, estimates in curves.items():
        values = np.array([estimate.value for estimate in estimates])
        low, high = np.array([estimate.interval for estimate in estimates]).T
        (line,) = ax.plot(x, values, marker="o", markersize=4, label=name.replace("$", r"\$"))
        open_ended = np.isinf(high)
        ax.vlines(x, low, np.where(open_ended, values, high), color=line.get_color())
        ax.plot(np.asarray(x)[open_ended], values[open_ended], "^", markersize=8, color=line.get_color())
    if len(curves) > 1:
        ax.legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
