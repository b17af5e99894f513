"""The heat map of an audit."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter
from numpy.typing import NDArray

_MARKS = {
    "empty": "#c0392b",
    "known exactly": "#f5b041",
    "undecided": "#b07aa1",
    "no upper limit": "#d5e8d4",
    "structural zero": "#bdbdbd",
}
_MOST_TICKS = 24
_MOST_WRITTEN = (20, 10)


def plot_bounds(
    lower: xr.DataArray,
    upper: xr.DataArray,
    sharp: xr.DataArray,
    structural: NDArray[np.bool_],
    ax: Axes | None,
) -> Axes:
    """Shade each cell by the room between its bounds. The first variables run down and the others across."""
    # Split the variables where the picture comes nearest to twice as tall as wide.
    split = min(
        range(lower.ndim + 1), key=lambda k: abs(math.log(math.prod(lower.shape[:k]) ** 2 / lower.size / 2))
    )
    if lower.ndim == 2:
        split = 1
    shape = math.prod(lower.shape[:split]), math.prod(lower.shape[split:])
    low, high, proven = (table.values.reshape(shape) for table in (lower, upper, sharp))
    impossible = np.broadcast_to(structural, lower.shape).reshape(shape)
    marks = np.select([impossible, high == 0, low == high, ~proven, high == np.inf], [4, 0, 1, 2, 3], -1)
    if ax is None:
        size = np.clip([4 + 0.8 * shape[1], 2 + 0.35 * shape[0]], [6, 3.2], [12, 9])
        ax = plt.subplots(figsize=tuple(size), layout="constrained")[1]
    room = np.ma.masked_where(marks >= 0, high - low)
    style: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    if room.count():
        shades = ListedColormap(plt.get_cmap("Blues_r")(np.linspace(0.35, 0.95, 64)))
        image = ax.imshow(room, cmap=shades, norm=LogNorm(1, max(room.max(), 10)), **style)
        ax.figure.colorbar(image, ax=ax, label="upper − lower bound", format=LogFormatter())
    colours = ListedColormap(list(_MARKS.values()))
    ax.imshow(np.ma.masked_less(marks, 0), cmap=colours, vmin=-0.5, vmax=len(_MARKS) - 0.5, **style)
    keys = [Patch(color=colour, label=name) for i, (name, colour) in enumerate(_MARKS.items()) if i in marks]
    if keys:
        ax.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    if shape[0] <= _MOST_WRITTEN[0] and shape[1] <= _MOST_WRITTEN[1]:
        for row, column in np.ndindex(shape):
            text = _interval(low[row, column], high[row, column])
            colour = "white" if marks[row, column] == 0 else "black"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
        ax.hlines(np.arange(shape[0] - 1) + 0.5, -0.5, shape[1] - 0.5, "white")
        ax.vlines(np.arange(shape[1] - 1) + 0.5, -0.5, shape[0] - 0.5, "white")
    _label(ax.yaxis, lower, lower.dims[:split], slant_past=math.inf)
    _label(ax.xaxis, lower, lower.dims[split:], slant_past=50)
    return ax


def _interval(low: Any, high: Any) -> str:
    if high == np.inf:
        return f"≥ {low:.0f}"
    return f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"


def _label(axis: Axis, table: xr.DataArray, names: Sequence[Hashable], slant_past: float) -> None:
    sizes = [table.sizes[name] for name in names]
    ticks = range(0, math.prod(sizes), math.ceil(math.prod(sizes) / _MOST_TICKS))
    labels = [
        ", ".join(str(table.get_index(name)[at]) for name, at in zip(names, np.unravel_index(tick, sizes)))
        for tick in ticks
    ]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > slant_past else {}
    axis.set_ticks(ticks, labels, parse_math=False, **slant)
    axis.set_label_text(", ".join(map(str, names)), parse_math=False)
