"""A check that stops at the first wrong digit tells, by its running time, how far a guess was right."""

import math
from pathlib import Path

import matplotlib.pyplot as plt

import privana as pv
from privana.plots.leakage import plot_estimates

GUESS = [4, 7, 1, 1]


def early_exit(pin):
    """The number of comparisons stands for the running time."""
    steps = 0
    for stored, typed in zip(pin, GUESS):
        steps += 1
        if stored != typed:
            return False, steps
    return True, steps


def constant_time(pin):
    wrong = 0
    for stored, typed in zip(pin, GUESS):
        wrong += stored != typed
    return wrong == 0, len(pin)


def main(figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    lengths = range(1, len(GUESS) + 1)
    leaks, guesses = {}, {}
    for name, check in [("early exit", early_exit), ("constant time", constant_time)]:
        programs = [pv.Program(dataset=[pv.DiscreteUniform("pin", 0, 9, n)], function=check) for n in lengths]
        leaks[name] = [pv.min_entropy_leakage(program, "pin") for program in programs]
        guesses[name] = [pv.mutual_information(program, "pin") for program in programs]
        left = pv.guessing_entropy(programs[-1], "pin")
        print(
            f"{name}: one try leaks {leaks[name][-1]:.3f} bit of min-entropy, and {left:.0f} guesses remain."
        )
        for n, leak, information in zip(lengths, leaks[name], guesses[name]):
            # The sizes of the sets of PINs that give the same output.
            sizes = [9 * 10**k for k in range(n)] + [1] if check is early_exit else [10**n - 1, 1]
            assert math.isclose(leak.value, math.log2(len(sizes)))
            assert math.isclose(information.value, sum(s / 10**n * math.log2(10**n / s) for s in sizes))
        assert math.isclose(left.value, sum(s * (s + 1) / 2 for s in sizes) / 10 ** len(GUESS))

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for ax, curves, title in zip(axes, (leaks, guesses), ("Min-entropy leakage", "Mutual information")):
        plot_estimates(lengths, curves, ax).set(xticks=lengths, xlabel="digits", ylabel="bits", title=title)
        ax.set_ylim(bottom=0)
    figure.savefig(figures / "password_check.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main(Path("figures"))
