"""Film ratings released with random flips, after Privugger's Netflix example.

Each like or dislike is flipped with some chance. That gives deniability for one rating. But a viewer's
ratings all depend on their taste, so many noisy ratings together still give the taste away.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import privana as pv
from privana.plots.leakage import plot_estimates

LIKING = np.array([0.2, 0.8])
"""The chance of liking a film of the genre, for those who are not its fans and for those who are."""
FLIPS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
FILMS = [1, 5, 12]


def release(films, flip):
    def flipped(fan, moods):
        likes = moods < LIKING[fan]
        return likes ^ (np.random.random(films) < flip)

    viewer = [pv.Bernoulli("fan", 0.5), pv.Uniform("moods", 0, 1, num_elements=films)]
    return pv.Program(dataset=viewer, function=flipped)


def truth(films, flip):
    """The number of likes shown is all that tells, and is binomial for either taste."""
    shown = LIKING * (1 - flip) + (1 - LIKING) * flip
    joint = stats.binom.pmf(np.arange(films + 1)[:, None], films, shown) / 2
    return joint.max(axis=1).sum()


def checked(estimate, value):
    assert abs(estimate.value - value) <= 2 * estimate.half_width + 1e-9, (estimate, value)
    return estimate


def main(figures: Path) -> None:
    curves = {}
    for films in FILMS:
        curves[f"{films} film{'s' * (films > 1)}"] = [
            checked(pv.bayes_vulnerability(release(films, flip), "fan", random_seed=1), truth(films, flip))
            for flip in FLIPS
        ]
    print("The chance of guessing whether the viewer is a fan")
    print(f"{'flip':>6}" + "".join(f"{name:>12}" for name in curves))
    for flip, *chances in zip(FLIPS, *curves.values()):
        print(f"{flip:>6.0%}" + "".join(f"{chance:>12.1%}" for chance in chances))

    bits = pv.Bernoulli("likes", 0.5, num_elements=12)
    alone = pv.Program(dataset=[bits], function=lambda likes: likes ^ (np.random.random(12) < 0.3))
    one = checked(pv.bayes_vulnerability(alone, "likes[0]"), 0.7)
    print(f"With 30% flipped, a rating that is independent of the rest is guessed with chance {one:.0%}.")

    figures.mkdir(parents=True, exist_ok=True)
    ax = plot_estimates(FLIPS, curves)
    ax.set(xlabel="Chance that a rating is flipped", ylabel="Chance of guessing the viewer's taste")
    ax.figure.savefig(figures / "ratings.png", dpi=110)
    plt.close(ax.figure)


if __name__ == "__main__":
    main(Path("figures"))
