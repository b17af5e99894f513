"""The words never claim more than the intervals do."""

import math

import pytest

from privana import Estimate
from privana.reporting.findings import on_average
from privana.reporting.study import Check, Subject
from privana.reporting.wording import amount, number, percent


def drawn(value, low, high, bound=None):
    return Estimate(value, (high - low) / 4, (low, high), False, "counting", bound)


def finding(bits, entropy=1.0, **others):
    answers = {"entropy": Estimate.exactly(entropy, ""), "mutual_information": bits, **others}
    return on_average(Subject("x", "x", False, 0.0, answers))


@pytest.mark.parametrize(
    ("bits", "entropy", "level"),
    [
        (drawn(0.0, 0.0, 1.0, "lower"), 1.0, "unsettled"),
        (drawn(0.0, 0.0, math.inf), 1.0, "unsettled"),
        (drawn(0.001, 0.0, 0.2), 1.0, "unsettled"),
        (drawn(0.0, 0.0, 0.001), 1.0, "little"),
        (drawn(0.1, 0.05, 1.0, "lower"), 1.0, "some-or-more"),
        (Estimate.exactly(0.009, ""), 0.011, "much"),  # few bits, but all that a rare illness has
        (Estimate.exactly(1.0, ""), 100.0, "some"),  # a small share, but all of one person's
    ],
)
def test_levels(bits, entropy, level):
    found = finding(bits, entropy)
    assert found.level == level
    assert ("little" in repr(found)) == (level == "little")


def test_methods_that_disagree_withdraw_the_verdict():
    exact = Estimate.exactly(0.001, "")
    assert finding(exact, cross_check=Check("", exact, drawn(0.002, 0.0012, 0.003))).level == "little"
    assert finding(exact, cross_check=Check("", exact, drawn(0.3, 0.29, 0.31))).level == "unsettled"


@pytest.mark.parametrize(
    ("estimate", "unit", "words"),
    [
        (Estimate.exactly(1e-9, ""), percent, "under 0.001%"),
        (Estimate.exactly(0.9996, ""), percent, "99.96%"),
        (Estimate.exactly(1 - 1e-9, ""), percent, "over 99.999%"),
        (drawn(0.5, 0.4896, 0.5101), percent, "about 50% (48.9% to 51.1%)"),
        (drawn(0.5, 0.3, 0.7), percent, "between 30% and 70%"),
        (drawn(0.6, 0.55, 1.0, "lower"), percent, "at least 55%, and possibly as much as 100%"),
        (drawn(0.2, 0.1239, math.inf), number, "at least 0.123"),
        (Estimate.exactly(math.inf, ""), number, "unlimited"),
        (Estimate.exactly(52300.4, ""), number, "52,300"),
    ],
)
def test_amounts(estimate, unit, words):
    assert amount(estimate, unit) == words
