"""The prior on a secret under which a program leaks most."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from privana.errors import InferenceError, SpecificationError
from privana.estimate import Estimate
from privana.graph.analysis.bounds import bounds as limits
from privana.inference.settings import Options
from privana.measures.bracket import Bracket
from privana.measures.capacity import bayes_capacity, counted_capacity, shannon_capacity
from privana.measures.mixtures import integrated
from privana.measures.ratios import omitted_mass
from privana.measures.scores import Array, Information, OneGuess, dense
from privana.queries.leakage.channels import ordered_labels
from privana.queries.leakage.continuity import bin_edges, is_continuous, real_valued
from privana.queries.leakage.exact import LARGEST_QUADRATURE, known_prior, silenced, tabulated
from privana.queries.leakage.grids import lone_source, on_grid, stretches
from privana.queries.leakage.noise import split
from privana.queries.leakage.question import Question, Secret, information_goal, posed
from privana.queries.leakage.readings import Features, Reading, draw, out_of_time, seconds_each
from privana.queries.leakage.reductions import reduced
from privana.queries.source import ProgramSource, Source, ask
from privana.spec.expressions import describe
from privana.spec.priors import Categorical
from privana.values.equality import is_number
from privana.values.layouts import Tensor

MEASURES = {"mutual_information": True, "shannon": True, "min_entropy_leakage": False, "bayes": False}
"""Whether each name means Shannon's capacity, or else the Bayes capacity."""
GRIDS = (9, 17, 33, 65, 129, 257, 513)
MOST_STRETCHES = 128
SAMPLING_SECONDS = 3.0
MOST_VALUES = 1_000_000


@dataclass(frozen=True)
class WorstCase:
    """Unpacks as ``prior, leakage``."""

    prior: Categorical
    """Over the secret's values, ready to be an input of a program."""
    leakage: Estimate
    distribution: pd.Series = field(repr=False)
    """The prior's probability of each value."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.prior, self.leakage))


class _Capacity(NamedTuple):
    examples: Reading
    prior: Array
    leakage: Bracket


def worst_case_prior(
    program: Any,
    secret: Secret,
    measure: str | Callable[..., Estimate] = "mutual_information",
    *,
    bounds: tuple[float, float] | None = None,
    of: Secret | None = None,
    **options: Unpack[Options],
) -> WorstCase:
    """The prior on the secret that leaks most, and that leakage in bits.

    ``measure`` is ``mutual_information`` or ``min_entropy_leakage``, or its name. The other inputs keep
    their distribution given the secret. A continuous secret is one element of a prior, and ranges over
    ``bounds``, which are those of its prior unless given.
    """
    name = getattr(measure, "__name__", measure)
    if not isinstance(name, str) or name not in MEASURES:
        raise SpecificationError(
            f"measure must be 'mutual_information' or 'min_entropy_leakage'; got {name!r}. A vulnerability "
            "is greatest when the attacker knows the secret beforehand, whatever the program does."
        )

    def work(source: Source) -> WorstCase:
        if not isinstance(source, ProgramSource):
            raise SpecificationError(
                "worst_case_prior changes the prior, so it needs the program, not a trace."
            )
        question = posed(source, secret, of, "worst_case_prior")
        if question.continuous or bounds is not None:
            question, found = _on_grids(source, question, bounds, MEASURES[name])
        else:
            found = _capacity(source, question, MEASURES[name])
        assert question.named is not None
        order, labels = ordered_labels(found.examples, question.named)
        prior = np.where(found.prior[order] > 1e-9 * MEASURES[name], found.prior[order], 0.0)
        title = re.sub(r"\W+", "_", describe(secret)).strip("_") or "secret"
        chances = pd.Series(prior / prior.sum(), pd.Index(labels, name=title, tupleize_cols=False))
        leakage = found.leakage.within(0.0, math.inf).estimate()
        return WorstCase(Categorical(title, chances.to_numpy(), labels.tolist()), leakage, chances)

    return ask(program, work, options)


def _capacity(source: ProgramSource, question: Question, shannon: bool) -> _Capacity:
    question = reduced(question, source.conditions)
    noise = split(question, source.conditions)
    integrable = noise is not None and len(noise.unmixing) == 1
    found = (
        tabulated(source, silenced(question, noise) if noise else question)
        if integrable or not noise
        else None
    )
    if found is None or noise and found.reading.count > LARGEST_QUADRATURE * len(found.prior):
        return _sampled(source, question, shannon)
    if found.prior.min() < 1e6 * omitted_mass(found.table.probability, found.table.truncated):
        raise SpecificationError(
            "The secret has endless values, or ones too unlikely to tabulate. Give bounds=(low, high)."
        )
    solve = shannon_capacity if shannon else bayes_capacity
    if noise is None:
        cells, weights = found.cells(question)
        prior, value, most = solve(
            sparse.csr_array((weights / found.prior[cells.secrets], (cells.secrets, cells.outputs)))
        )
    else:
        mixture = found.mixture(noise)[0]
        prior, value, most = solve((mixture.on_panels(*mixture.panels()) / found.prior).T)
        # Fixed panels serve to find the prior, and adaptive ones to say what it leaks.
        chosen = replace(mixture, weights=(mixture.weights * (prior / found.prior)).tocsr())
        mean = integrated(Information() if shannon else OneGuess(), chosen)[0]
        mean = mean if shannon else math.log2(mean * len(prior))
        value, most = mean, mean + most - value
    leakage = Bracket(value, value, most, f"{found.table.method} and capacity", exact=most - value < 1e-9)
    return _Capacity(found.examples, prior, leakage)


def _sampled(source: ProgramSource, question: Question, shannon: bool) -> _Capacity:
    if source.settings.method == "exact":
        raise InferenceError("No exact method applies to the channel of this program. Use method='auto'.")
    seconds = min(SAMPLING_SECONDS, source.settings.time_limit / 4) / seconds_each(source, question.targets)
    width = sum(node.size for node in question.targets)
    reading = draw(source, question.targets, max(min(seconds, 1e6, 2e7 / width), 1000))
    secrets, outputs = reading.codes(question.secret), reading.codes(question.outputs)
    lossy = is_continuous(source, question.outputs)
    if lossy:
        features = Features(question.outputs).of(reading)[:, :3]
        count = max(int(math.sqrt(reading.count / (secrets.max() + 1) / 4) ** (1 / features.shape[1])), 3)
        bins = np.column_stack([bin_edges(column, count).searchsorted(column) for column in features.T])
        outputs = dense(bins @ count ** np.arange(bins.shape[1]))
    prior, leakage = counted_capacity(outputs, secrets, reading.groups, shannon)
    known = known_prior(source, question)
    if lossy or known is None or len(known.prior) > len(prior):  # a value that was never drawn may leak more
        leakage = replace(leakage, high=math.inf, method="lower bound by counting")
    most = math.log2(len(known.prior)) if known and not known.table.truncated else math.inf
    return _Capacity(reading.examples(secrets), prior, leakage.within(0.0, most))


def _on_grids(
    source: ProgramSource, question: Question, bounds: tuple[float, float] | None, shannon: bool
) -> tuple[Question, _Capacity]:
    """Finer and finer grids, until one more leaks hardly more."""
    node = lone_source(source, question)
    if node is None or not isinstance(question.named and question.named.layout, Tensor):
        raise SpecificationError(
            "A secret that ranges over bounds must be one element of a prior with fixed parameters, such as "
            "'ages[0]', in a program with nothing assumed. Band any other, as in 'ages.mean() // 5'."
        )
    low, high = _range(limits(node) if bounds is None else bounds)
    whole = node not in real_valued([node])
    if whole and not 1 <= math.floor(high) - math.ceil(low) < MOST_VALUES:
        raise SpecificationError(f"bounds must hold from 2 to {MOST_VALUES:,} whole numbers; got {bounds!r}.")
    if whole:
        posed_on_grid = on_grid(question, np.arange(math.ceil(low), math.floor(high) + 1))
        return posed_on_grid, _capacity(source, posed_on_grid, shannon)
    gains: list[float] = []
    previous, marks = 0.0, stretches(source, question, low, high)
    for size in GRIDS:
        grid = np.union1d(np.linspace(low, high, size), marks[:MOST_STRETCHES])
        posed_on_grid = on_grid(question, grid)
        found = _capacity(source, posed_on_grid, shannon)
        gains.append(max(found.leakage.value - previous, 0.0))
        previous = found.leakage.value
        wanted = information_goal(source).wanted(found.leakage)
        converged = size >= 65 and max(gains[-2:]) < wanted / 8
        if converged or size >= 33 and not found.leakage.exact or out_of_time(source):
            break
    # While each halving of the step gains at most about half of the last, the rest is no more than their sum.
    settled = len(gains) > 2 and max(gains[-2:]) < wanted and len(marks) <= MOST_STRETCHES
    leakage = found.leakage
    high = leakage.high + 2 * sum(gains[-2:]) if settled else math.inf
    method = f"{'' if high < math.inf else 'lower bound from '}a grid of {len(grid)} values"
    return posed_on_grid, found._replace(
        leakage=replace(leakage, high=high, most=math.inf, exact=False, method=method)
    )


def _range(bounds: Any) -> tuple[float, float]:
    pair = isinstance(bounds, tuple | list) and len(bounds) == 2 and all(map(is_number, bounds))
    if not pair or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise SpecificationError(
            f"The secret needs a finite range, as in bounds=(0, 120), but has {bounds!r}. "
            "Over an endless one the leakage has no limit."
        )
    return float(bounds[0]), float(bounds[1])
