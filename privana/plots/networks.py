"""Pictures of a belief network, of its junction tree and of its marginals."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from scipy.optimize import isotonic_regression

from ..errors import TooLarge
from ..factors import JunctionTree

Point = tuple[float, float]
Arc = tuple[int, int]

_FONT = 9.0
_CHARACTER = 0.085  # inches, in that font
_LINE = 0.16
_MOST_INCHES = 40.0
_MOST_BOXES = 3000
_MOST_BARS = 200


def plot_network(parents: Mapping[str, Sequence[str]], ax: Axes | None = None) -> Axes:
    """Causes above their effects. ``parents`` lists each variable after its own parents."""
    numbers = {name: number for number, name in enumerate(parents)}
    arcs = {(numbers[parent], numbers[name]): "" for name in parents for parent in parents[name]}
    return _draw_layers([textwrap.fill(str(name), 24) for name in parents], arcs, "-|>", ax)


def plot_junction_tree(tree: JunctionTree[str], ax: Axes | None = None) -> Axes:
    """Cliques as boxes, with each separator on its edge."""

    def listed(variables: Iterable[str]) -> str:
        return textwrap.fill(", ".join(sorted(map(str, variables))), 22, break_long_words=False)

    edges = {(up, k): listed(tree.separators[k]) for k, up in enumerate(tree.parents) if up is not None}
    return _draw_layers([listed(clique) for clique in tree.cliques], edges, "-", ax)


def plot_marginals(marginals: Mapping[str, Mapping[Hashable, float]], ax: Axes | None = None) -> Axes:
    """A bar for each variable, divided among its states."""
    if len(marginals) > _MOST_BARS:
        raise TooLarge(
            f"{len(marginals):,} bars do not fit in a picture. Name at most {_MOST_BARS} variables."
        )
    ax = ax or plt.subplots(figsize=(7, 0.9 + 0.36 * len(marginals)), layout="constrained")[1]
    colours = plt.get_cmap("Pastel1")
    for row, states in enumerate(marginals.values()):
        shares = np.array(list(states.values()))
        starts = shares.cumsum() - shares
        ax.barh(row, shares, left=starts, color=colours(np.arange(len(shares)) % 9), edgecolor="white")
        for state, start, share in zip(states, starts, shares):
            fitting = [text for text in (f"{state} {share:.3g}", str(state)) if len(text) < 75 * share]
            if fitting:
                _write(ax, (start + share / 2, row), fitting[0], 8)
    ax.set_yticks(range(len(marginals)), [str(name) for name in marginals], parse_math=False)
    ax.set(xlim=(0, 1), ylim=(len(marginals) - 0.5, -0.5), xlabel="posterior probability")
    return ax


def _write(ax: Axes, point: Point, text: str, size: float, box: dict[str, object] | None = None) -> Text:
    return ax.text(*point, text, size=size, ha="center", va="center", bbox=box, parse_math=False)


def _draw_layers(labels: list[str], arcs: dict[Arc, str], arrow: str, ax: Axes | None) -> Axes:
    if len(labels) > _MOST_BOXES:
        raise TooLarge(f"{len(labels):,} boxes do not fit in a picture. The limit is {_MOST_BOXES:,}.")
    widths = [0.45 + _CHARACTER * max(map(len, label.split("\n"))) for label in labels]
    points, routes = _layout(widths, list(arcs))
    pitch = 0.55 + _LINE * sum(
        max((t.count("\n") + bool(t) for t in texts), default=0) for texts in (labels, arcs.values())
    )
    left, right = points[:, 0].min() - max(widths) / 2, points[:, 0].max() + max(widths) / 2
    depth = points[:, 1].max() + 1
    inches = np.array([right - left, pitch * depth])
    if ax is None:
        ax = plt.figure(figsize=np.maximum(inches * min(1, _MOST_INCHES / inches.max()), 1)).add_axes(
            (0, 0, 1, 1)
        )
    scale = min(1.2, *(np.array(ax.bbox.size) / ax.figure.dpi / inches))
    ax.set(xlim=(left, right), ylim=(depth - 0.5, -0.5))
    ax.set_axis_off()
    size = max(1.0, _FONT * scale)
    box: dict[str, object] = {"boxstyle": "round,pad=0.4", "fc": "#e4eef8", "ec": "#35618f", "lw": scale}
    boxes = [_write(ax, point, label, size, box) for point, label in zip(points, labels)]
    for (start, end), route in routes.items():
        corners = points[route]
        if label := arcs[start, end]:
            corners = np.insert(corners, -1, points[end] - (0, 0.45), axis=0)
            text = _write(ax, corners[-2], label, size * 0.8, {"fc": "white", "ec": "none", "pad": 1})
            text.set(fontstyle="italic", zorder=5)
        legs = list(itertools.pairwise(corners))
        for leg, (tail, head) in enumerate(legs, 1):
            line = FancyArrowPatch(tail, head, shrinkA=0, shrinkB=0, arrowstyle="-", color="0.4", lw=scale)
            # Drawn after the boxes, whose outlines are known only then.
            line.set(zorder=4, mutation_scale=11 * scale)
            if leg == 1:
                line.set(patchA=boxes[start].get_bbox_patch())
            if leg == len(legs):
                line.set(patchB=boxes[end].get_bbox_patch(), arrowstyle=arrow)
            ax.add_artist(line)
    return ax


def _layout(
    widths: list[float], arcs: list[Arc]
) -> tuple[np.typing.NDArray[np.float64], dict[Arc, list[int]]]:
    """Sugiyama's method. Return an (x, layer) for each box and each bend, and the points along each arc."""
    layer = [0] * len(widths)
    for start, end in sorted(arcs):
        layer[end] = max(layer[end], layer[start] + 1)
    lowest: dict[int, int] = {}
    for start, end in sorted(arcs, reverse=True):  # sink each cause to just above its first effect
        layer[start] = lowest[start] = min(lowest.get(start, layer[end]), layer[end] - 1)
    routes = {}
    for start, end in arcs:
        crossed = range(layer[start] + 1, layer[end])
        routes[start, end] = [start, *range(len(layer), len(layer) + len(crossed)), end]
        layer += crossed
    room = np.array(widths + [0.2] * (len(layer) - len(widths)))
    above, below, rows = defaultdict(list), defaultdict(list), defaultdict(list)
    for start, end in (pair for route in routes.values() for pair in itertools.pairwise(route)):
        above[end].append(start)
        below[start].append(end)
    for point, level in enumerate(layer):
        rows[level].append(point)
    x = np.zeros(len(layer))
    for sweep in range(9):
        neighbours = below if sweep % 2 else above
        for level in sorted(rows, reverse=bool(sweep % 2)):
            row = np.array(rows[level])
            wanted = np.array([x[neighbours[point] or [point]].mean() for point in row])
            order = np.lexsort((x[row], wanted))
            row, packed = row[order], room[row[order]].cumsum() - room[row[order]] / 2
            # The nearest positions that keep the order and do not overlap.
            x[row] = packed + isotonic_regression(wanted[order] - packed).x
    return np.column_stack([x, layer]), routes
