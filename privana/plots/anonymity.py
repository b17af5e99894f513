"""The distribution of a count of records."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from privana.plots.style import AFTER, ALARM, literal, prepared


def plot_counts(distribution: pd.Series, label: str, title: str, ax: Axes | None = None) -> Axes:
    """A bar for each count that is likely enough to see. A count of one, a record on its own, is red."""
    ax = prepared(ax)
    shown = distribution[distribution >= 1e-3 * distribution.max()]
    colours = [ALARM if count == 1 else AFTER for count in shown.index]
    ax.bar(shown.index, shown.to_numpy(), color=colours, width=0.8 if len(shown) < 80 else 1.0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel=literal(label), ylabel="Probability", title=literal(title))
    return ax
