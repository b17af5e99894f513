"""The range that a release leaves for each of some values."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from privana.plots.style import AFTER, ALARM, BEFORE, literal, prepared


def plot_bounds(table: pd.DataFrame, expression: str, ax: Axes | None = None) -> Axes:
    """A line for each row, with the first at the top. Its thick part is what inputs were found for."""
    ax, places = prepared(ax), -np.arange(len(table))
    pinned = (table["lower"] == table["upper"]).to_numpy()
    ax.hlines(places, table["lower"], table["upper"], color=BEFORE, linewidth=1, label="Not ruled out")
    ax.hlines(
        places, table["least found"], table["greatest found"], color=AFTER, linewidth=4, label="Reached"
    )
    ax.plot(table["lower"][pinned], places[pinned], "o", color=ALARM, label="Pinned down")
    step = len(table) // 40 + 1
    ax.set_yticks(places[::step], [literal(name, 30) for name in table.index[::step]], fontsize="small")
    ax.set_xlabel(literal(expression))
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    return ax
