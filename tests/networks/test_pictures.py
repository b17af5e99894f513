import io

import numpy as np
from matplotlib.figure import Figure

from privana.networks import BayesianNetwork, Node

PRICE = r"$\nonsense{$"  # as mathtext this would not draw
NET = BayesianNetwork(
    [
        Node(PRICE, (PRICE, "low"), (), np.array([0.75, 0.25])),
        Node("b", (0, 1), (PRICE,), np.eye(2)),
        Node("c", (0, 1), (PRICE, "b"), np.full((2, 2, 2), 0.5)),
        Node("d", (0, 1), ("c",), np.eye(2)),
    ]
)


def drawn(plot):
    ax = plot(ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    return ax, {text.get_text(): text.get_position() for text in ax.texts}


def test_causes_lie_above_their_effects():
    ax, places = drawn(NET.plot)
    assert ax.yaxis_inverted()
    assert [places[name][1] for name in NET.variables] == [0, 1, 2, 3]


def test_the_junction_tree_shows_cliques_and_separators():
    assert set(drawn(NET.plot_junction_tree)[1]) == {f"{PRICE}, b, c", "c, d", "c"}


def test_bars_are_as_wide_as_probabilities():
    ax, _ = drawn(NET.query().plot)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [0.75, 0.25] * 2 + [0.5] * 4)
