"""The answers in plain words. Comfort comes only from the top of an interval, and alarm from the bottom."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from privana.estimate import Estimate
from privana.reporting.redaction import Row, shown_rows
from privana.reporting.schedule import Refusal
from privana.reporting.study import AVERAGE, THIS, Check, Subject
from privana.reporting.wording import ROUNDING, Unit, amount, number, percent

LITTLE = 0.02
"""A share of the secret's entropy or, if less, of one bit: one fact among many counts in full."""
MUCH = 0.5
"""A share of the secret's entropy."""
CONTINUOUS_BITS = 2.0
"""What stands for the entropy of a real number, so that ``MUCH`` is to halve its range."""
CLEAR_GAIN = 0.09
"""A rise in the chance of a right guess that, by Pinsker's inequality, takes more than ``LITTLE`` bit."""
UNNOTICED = 0.02
VERDICTS = {
    "all": "Given away",
    "much": "Reveals much",
    "some": "Reveals some",
    "some-or-more": "Reveals some, maybe much",
    "exposed": "At risk",
    "unsettled": "Not settled",
    "known": "Assumed known",
    "little": "Reveals little",
    "seldom": "Low risk",
    "nothing": "Reveals nothing",
    "refuted": "Refuted",
    "proven": "Proven",
}
_HEADLINES = {
    "all": "{release} gives away {secret}.",
    "much": "{release} reveals much about {secret}.",
    "some": "{release} reveals something about {secret}.",
    "some-or-more": "{release} reveals something about {secret}, and perhaps much.",
    "little": "{release} reveals little about {secret}.",
    "nothing": "{release} reveals nothing about {secret} to this attacker.",
    "unsettled": "It is not settled how much {lowered} reveals about {secret}.",
    "known": "The attacker is assumed to know {secret} already.",
}
NO_COMFORT = "Do not read this as a sign that the release is safe."
_DISAGREEMENT = "Two ways of calculating disagree, so do not rely on these numbers."
Bars = tuple[tuple[str, Estimate], ...]
"""A chance before the release and after it, each with its label."""


@dataclass(frozen=True)
class Finding:
    subject: str
    scope: str
    level: str
    """A key of ``VERDICTS``."""
    headline: str
    sentences: tuple[str, ...]
    bars: Bars = ()

    @property
    def verdict(self) -> str:
        return VERDICTS[self.level]

    def __repr__(self) -> str:
        return " ".join([f"[{self.verdict}] {self.headline}", *self.sentences])


def _certain(chance: Estimate | None) -> bool:
    return chance is not None and chance.interval[0] >= 1 - ROUNDING


def _level(subject: Subject, bits: Estimate | None, guess: Estimate | None) -> str:
    entropy, blind = subject.estimate("entropy"), subject.best_guess("prior")
    unknown = (CONTINUOUS_BITS, CONTINUOUS_BITS) if subject.continuous else (0.0, math.inf)
    least, most = entropy.interval if entropy is not None else unknown
    if _certain(blind) or most <= ROUNDING:
        return "known"
    low, high = bits.interval if bits is not None else (0.0, math.inf)
    if _certain(guess):
        return "all"
    if low >= MUCH * most:
        return "much"
    gained = guess is not None and blind is not None and guess.interval[0] - blind.interval[1] >= CLEAR_GAIN
    if low >= LITTLE * min(most, 1.0) or gained:
        return "some" if high < MUCH * least else "some-or-more"
    if bits is not None and bits.exact and high <= 1e-13:
        return "nothing"
    return (
        "little"
        if bits is not None and bits.bound != "lower" and high < LITTLE * min(least, 1.0)
        else "unsettled"
    )


def _finding(subject: Subject, scope: str, guess: Estimate | None, said: list[str], bars: Bars) -> Finding:
    measure = "kl_divergence" if scope == THIS else "mutual_information"
    level = _level(subject, subject.estimate(measure), guess)
    if level == "known":
        said = [
            "What the attacker is assumed to know beforehand leaves only one possibility, so this analysis "
            "cannot tell whether the release protects the secret. Try an attacker who knows less."
        ]
    elif level != "all":
        said += _doubts(subject.answers[measure], level)
    elif subject.rare and scope == AVERAGE:
        said.append("If rows are published in their original order, the order alone can cause this.")
    if scope == AVERAGE and level in ("little", "some"):
        said.append(_worst_case(subject.estimate("epsilon")))
    check = subject.answers.get("cross_check")
    if isinstance(check, Check) and not check.agrees:
        level, said = "unsettled", [_DISAGREEMENT, *said]
    if scope == THIS:
        release, lowered = "This release", "this release"
    else:
        release = "Every release" if level == "all" else "On average, the release"
        release, lowered = "The release" if level == "nothing" else release, "the release"
    headline = _HEADLINES[level].format(release=release, lowered=lowered, secret=subject.name)
    return Finding(subject.name, scope, level, headline, tuple(said), () if level == "known" else bars)


def _doubts(bits: Estimate | Refusal, level: str) -> Iterator[str]:
    if isinstance(bits, Refusal):
        yield f"The amount revealed was not computed: {bits.reason}."
    elif bits.bound == "lower":
        yield "Only a lower bound was found: a cleverer attacker than the one simulated could learn more."
    elif level == "unsettled":
        yield "The estimate is too rough to tell a small leak from a larger one."
    elif bits.value == math.inf:
        yield "The output can pin the secret, or a part of it, to an exact value."
    if level == "unsettled":
        yield NO_COMFORT


def of_this_release(subject: Subject) -> Finding:
    """It tells of the value that gained most. The best guess may lose, though much was learnt."""
    found, rows, said = subject.belief, shown_rows(subject), []
    bars: Bars = ()
    if found is None:
        said.append(f"What the attacker now believes was not computed: {subject.answers['belief'].reason}.")
    elif found.kind == "summary":
        for row in rows[:2]:
            name = "typical error" if "error" in row.label else "estimate"
            said.append(f"The attacker's {name} goes {_change(row, number)}.")
    elif rows and found.kind == "elements":
        row = max(rows, key=lambda row: abs(row.posterior.value - row.prior.value))
        said.append(f"For example, the belief about e{row.label[1:]} goes {_change(row, number)}.")
    elif rows:
        row = max(rows, key=lambda row: row.posterior.value - row.prior.value)
        said.append(f"The attacker's belief that its value is “{row.label}” goes {_change(row, percent)}.")
        bars = ("Belief before", row.prior), ("Belief after", row.posterior)
    return _finding(subject, THIS, subject.best_guess("posterior"), said, bars)


def _change(row: Row, unit: Unit) -> str:
    return f"from {amount(row.prior, unit)} to {amount(row.posterior, unit)}"


def on_average(subject: Subject) -> Finding:
    blind, said = subject.best_guess("prior"), []
    guess, bits = subject.estimate("bayes_vulnerability"), subject.estimate("mutual_information")
    bars = (
        (("Right guess before", blind), ("Right guess after", guess))
        if blind is not None and guess is not None
        else ()
    )
    if blind is not None and guess is not None:
        said.append(f"Before the release, the attacker's chance of guessing it is {amount(blind, percent)}.")
        said.append(f"Afterwards it is {amount(guess, percent)}.")
    elif guess is not None:
        said.append(f"Afterwards, the attacker's chance of guessing all of it is {amount(guess, percent)}.")
    if not bars and bits is not None and bits.value < math.inf:
        said.append(f"The information revealed, in bits, is {amount(bits)}.")
        said.append("One bit rules out half of the possibilities.")
    finding = _finding(subject, AVERAGE, guess, said, bars)
    if (
        finding.level == "some"
        and blind is not None
        and guess is not None
        and guess.interval[1] - blind.interval[0] < UNNOTICED
    ):
        why = "Guessing hardly improves, but a release does shift how sure the attacker is."
        return replace(finding, sentences=(*finding.sentences[:2], why, *finding.sentences[2:]))
    return finding


def _worst_case(epsilon: Estimate | None) -> str:
    """An average can hide an output that seldom occurs and tells all."""
    if epsilon is None or epsilon.interval[0] <= 0:
        return "A single release may reveal more than the average."
    low = epsilon.interval[0]
    if low == math.inf:
        return "Some outputs reveal more: they rule out a value of the secret for certain."
    factor = number(math.exp(min(low, 20)), round if epsilon.exact and low <= 20 else math.floor)
    more = "" if epsilon.exact and low <= 20 else " or more"
    return f"The most telling output multiplies the odds between two of its values by {factor}{more}."
