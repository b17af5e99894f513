"""What the plots of the queries have in common."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

BEFORE, AFTER, ALARM = "#9aa5b1", "#1f6fb2", "#c8412f"


def prepared(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any, most: int = 70) -> str:
    """The user's text, kept short and safe from being read as mathematics."""
    words = str(text)
    return (words if len(words) <= most else words[: most - 1] + "…").replace("$", r"\$")
