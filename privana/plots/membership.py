"""True against false positives, on log axes."""

import pandas as pd
from matplotlib.axes import Axes

from privana.plots.style import AFTER, BEFORE, prepared


def plot_roc(curve: pd.DataFrame, lower_only: bool, ax: Axes | None = None) -> Axes:
    """The band is the interval. With only a lower bound, the best attacker is anywhere above the line."""
    ax, rates = prepared(ax), curve.index.to_numpy()
    ax.plot(rates, rates, color=BEFORE, linestyle="--", label="Guessing")
    line, label = (
        ("low", "Best attacker: at least") if lower_only else ("true_positive_rate", "Best attacker")
    )
    ax.plot(rates, curve[line], color=AFTER, label=label)
    ax.fill_between(rates, curve["low"], curve["high"], color=AFTER, alpha=0.12, linewidth=0)
    ax.set(xscale="log", yscale="log", xlim=(rates[0], 1), ylim=(rates[0], 1.1))
    ax.set(xlabel="False-positive rate", ylabel="True-positive rate")
    ax.legend(frameon=False, loc="lower right")
    return ax
