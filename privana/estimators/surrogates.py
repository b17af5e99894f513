"""Simpler surrogates for a black box, guessed from a few calls and then checked on fresh ones.

If a surrogate gives another output in at most a share e of the runs, no measure moves by more than e
times its span. That margin goes into the interval, so a wrong guess costs width and never truth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from privana.engines.surrogates.affine import affine_fit
from privana.engines.surrogates.counts import NAME, CountSums, CountTables, Guess
from privana.engines.surrogates.kinds import Kinds, only_box
from privana.errors import Declined
from privana.estimate import proportion_interval
from privana.estimators.problem import Question
from privana.estimators.samples import Features, Fingerprints, Samples, batches, draw, targets_of
from privana.graph import build
from privana.graph.analysis.continuity import any_real, is_traced, real_valued
from privana.graph.analysis.exchangeability import MOST_KINDS, alike_columns, permuted, record_codes
from privana.graph.analysis.sources import independent_sources
from privana.graph.families import CATEGORICAL
from privana.graph.node import Array, Node, ancestors
from privana.graph.patterns import fixed_law
from privana.graph.plan import Plan
from privana.graph.rewriting import origins, substitute
from privana.inference.source import Source
from privana.values.inferred import varying_leaves

MOST_FEATURES = 400
MOST_BANDS = 24
MOST_COPIES = 16
MOST_SCANS = 6
SCAN_SECONDS = 0.15
FIRST_CHECK = 40


@dataclass(frozen=True)
class Surrogate:
    question: Question
    name: str
    needs: Sequence[Node]
    agrees: Callable[[Samples], Array]
    """For each draw of ``needs``, whether the surrogate gave the program's output."""
    copies: Sequence[Sequence[Node]] = ()

    def disagreement(self, source: Source, trials: float) -> tuple[int, float]:
        """The runs that differed, and a 95% limit on their probability."""
        agreed = np.concatenate([self.agrees(r) for r in batches(source, targets_of(self.needs), trials)])
        return int((~agreed).sum()), float(proportion_interval(1 - agreed.mean(), len(agreed), 0.9)[1])

    def if_plausible(self, source: Source) -> Surrogate | None:
        return self if self.disagreement(source, FIRST_CHECK)[0] <= 1 else None


def same_outputs(outputs: Sequence[Node], others: Sequence[Node]) -> Callable[[Samples], Array]:
    prints = Fingerprints()
    return lambda samples: prints.of(samples, outputs) == prints.of(samples, others)


def stepwise(source: Source, question: Question, scanned: Sequence[Node], seconds: float) -> Surrogate | None:
    """The program with each scanned input that acts only by its band moved to the middle of the band.

    The secret is moved too, so its question serves only for information.
    """
    inputs = [node for node in ancestors(question.outputs) if node.op == "random"]
    changes = {}
    for node in [node for node in scanned if node in inputs and fixed_law(node)][:MOST_SCANS]:
        if node.param.family is not CATEGORICAL and source.pilot(question.outputs, 0.5) > 16 * MOST_BANDS:
            values = np.sort(Plan([node]).run(1 + 40_000 // node.size, source.rng)[0].ravel())
            distinct = len(np.unique(values))
            edges = _steps(source, question.outputs, inputs, node, values, seconds) if distinct > 6 else None
            if edges is not None and 2 * (len(edges) + 1) <= distinct:
                ends = np.r_[0, values.searchsorted(edges), len(values)]
                middles = np.clip(values[(ends[:-1] + ends[1:] - 1) // 2], np.r_[values[0], edges], None)
                changes[node] = build.lookup(middles.astype(node.dtype), build.bucket(node, edges, "right"))
    if not changes:
        return None
    outputs = tuple(build.replace(question.outputs, changes))
    secret = (
        tuple(build.replace(question.secret, changes))
        if independent_sources(question.secret)
        else question.secret
    )
    banded = Question(secret, outputs, question.continuous and any_real(secret))
    agrees = same_outputs(question.outputs, outputs)
    return Surrogate(banded, "checked bands", question.outputs + outputs, agrees)


def _steps(
    source: Source,
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    node: Node,
    values: Array,
    seconds: float,
) -> Array | None:
    """The values of one element at which the output changes, with the rest held, unless they are many."""
    grid = np.unique(
        values[np.linspace(0, len(values) - 1, 41 if node.dtype.kind == "i" else 13).astype(int)]
    )
    count = int(np.clip(SCAN_SECONDS / seconds / len(grid), 2, 150))
    contexts = dict(zip(inputs, Plan(inputs).run(count, source.rng)))
    plan, prints = Plan(outputs, given=inputs), Fingerprints()

    def at(context: Array, value: Array) -> Array:
        given = {other: drawn[context] for other, drawn in contexts.items()}
        given[node].reshape(len(context), -1)[:, 0] = value
        found = plan.run(len(context), source.rng, given)
        return prints.of(Samples(dict(zip(outputs, found)), len(context)), outputs)

    contexts[node] = np.ascontiguousarray(contexts[node])
    seen = at(np.repeat(np.arange(count), len(grid)), np.tile(grid, count)).reshape(count, -1)
    changed = seen[:, 1:] != seen[:, :-1]
    cell = np.flatnonzero(changed.any(axis=0))
    if len(cell) == len(grid) - 1:
        return None
    context = changed.argmax(axis=0)[cell]
    low, high, left, right = grid[cell], grid[cell + 1], seen[context, cell], seen[context, cell + 1]
    for _ in range(16):
        middle = (low + high) // 2 if node.dtype.kind == "i" else (low + high) / 2
        if len(low) > MOST_BANDS or (middle == low).all():
            break
        found = at(context, middle)
        halves = zip((context, low, middle, left, found), (context, middle, high, found, right))
        context, low, high, left, right = (
            np.r_[a, b][np.r_[left != found, found != right]] for a, b in halves
        )
    return np.unique(high) if len(low) <= MOST_BANDS else None


def additive(source: Source, question: Question, banded: Question, seconds: float) -> Surrogate | None:
    """What the boxes give as a sum over the records, or as a linear function of their arguments."""
    boxes = [node for node in ancestors(banded.outputs) if node.op == "blackbox"]
    arguments = targets_of(*(box.inputs for box in boxes))
    if any(node.op == "blackbox" for node in ancestors(arguments)) or not arguments:
        return None
    parts = [node for node in ancestors(question.outputs) if node.op == "part"]
    # Traced steps that follow the boxes, such as noise or rounding, are kept as they are.
    followed = any(node.op != "part" for node in origins(question.outputs))
    followed = followed and all(node.dtype != object for node in parts)
    fitted = parts if followed else question.outputs
    for terms in _term_sets(source, arguments):
        draws = 2 * terms.size + 30
        if terms.size > MOST_FEATURES or draws * seconds > source.budget.seconds / 10:
            continue
        numbers, samples = Features(fitted), draw(source, [terms, *fitted, *question.outputs], draws)
        results = numbers.of(samples)
        fit = affine_fit(samples[terms].astype(float), results, _slack(results), terms.dtype.kind != "f")
        if fit is None:
            continue
        weights, offset, units = fit
        totals = build.reduce("sum", build.apply("multiply", weights, terms))
        guesses = [build.apply("add", build.apply("divide", totals, units), offset)]
        outputs = [build.gather(totals, np.flatnonzero(weights.any(axis=1)))] if weights.any() else []
        if followed:
            outputs = guesses = build.replace(question.outputs, _shared_out(guesses[0], parts))
            numbers = Features(question.outputs)
        agrees = partial(_within, numbers, guesses, _slack(numbers.of(samples)))
        simpler = replace(question, outputs=tuple(outputs))
        found = Surrogate(simpler, "a checked linear surrogate", [*guesses, *question.outputs], agrees)
        if found.if_plausible(source):
            return found
    return None


def on_counts(source: Source, question: Question) -> Surrogate:
    """The whole result of a box as tables, or the numbers that traced code reads from it as sums."""
    box, shown = only_box(question.outputs), origins(question.outputs)
    parts = {node.param for node, mask in shown.items() if node.inputs == (box,) and mask.all()}
    kinds = Kinds(box, source.rng, source.budget)
    guess: Guess
    if len(parts) == len(shown) >= len(varying_leaves(box.param.layout)):
        guess = CountTables(kinds)
        outputs = guess.nodes
    else:
        guess = CountSums(kinds, box, question.outputs)
        outputs = substitute(question.outputs, guess.changes)
    simpler = replace(question, outputs=tuple(targets_of(outputs)))
    found = Surrogate(simpler, NAME, guess.needs, lambda drawn: guess.agrees([drawn[x] for x in guess.needs]))
    if not found.if_plausible(source):
        raise Declined("it departs from what it seemed to compute from the counts")
    return found


def _shared_out(numbers: Node, parts: Sequence[Node]) -> dict[Node, Node]:
    """For each part in turn, the next of the numbers."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    pieces = (build.gather(numbers, at + build.positions(part.shape)) for part, at in zip(parts, starts))
    return {
        part: build.cast(piece if part.dtype.kind == "f" else build.apply("rint", piece), part.dtype)
        for part, piece in zip(parts, pieces)
    }


def _slack(outputs: Array) -> Array:
    return np.asarray(
        np.minimum(1e-11 * np.abs(np.nan_to_num(outputs, posinf=0, neginf=0)).max(axis=0) + 1e-300, 0.25)
    )


def _within(numbers: Features, guesses: Sequence[Node], slack: Array, samples: Samples) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray((np.abs(samples.matrix(guesses) - numbers.of(samples)) <= slack).all(axis=1))


def _term_sets(source: Source, arguments: Sequence[Node]) -> Iterator[Node]:
    """First the count of each kind of record, and its totals. Then every element by itself."""
    real = real_valued(arguments)
    pilot = Plan(arguments).run(
        int(np.clip(2e5 / sum(node.size for node in arguments), 20, 3000)), source.rng
    )
    supports = {node: np.unique(values) for node, values in zip(arguments, pilot)}
    tables: dict[tuple[int, ...], list[Node]] = {}
    for node in arguments:
        tables.setdefault(node.shape, []).append(node)
    terms = []
    for columns in tables.values():
        kinds = [node for node in columns if node not in real and len(supports[node]) <= MOST_KINDS]
        amounts = [node for node in columns if node not in kinds]
        count = math.prod(len(supports[node]) for node in kinds)
        for some in [kinds] if len(kinds) > 0 and count <= 2 * MOST_KINDS else [[node] for node in kinds]:
            code = record_codes(some, [supports[node] for node in some])
            size = math.prod(len(supports[node]) for node in some)
            terms.append(build.gather(build.bincount(code, size), np.arange(1, size)))
            terms += [build.gather(build.bincount(code, size, node), np.arange(1, size)) for node in amounts]
        terms += [build.overall("sum", node) for node in amounts]
    yield build.concat(terms)
    yield build.concat(arguments)


def exchangeable(source: Source, question: Question) -> Surrogate | None:
    """If the order of the records does not matter, one run tells about each of them as about the target."""
    columns = [node for node in ancestors(question.secret) if node.op == "random" and node.ndim == 1]
    if source.conditions or question.named or not columns or columns[0].size < 3:
        return None
    records = columns[0].shape
    columns = alike_columns(question.targets, records)
    if not columns or not is_traced(question.secret):
        return None
    moved = permuted(columns)
    outputs = build.replace(question.outputs, moved)
    copies = [
        build.replace(question.secret, {node: _rolled(new, shift) for node, new in moved.items()})
        for shift in range(min(records[0], MOST_COPIES))
    ]
    agrees = same_outputs(question.outputs, outputs)
    return Surrogate(
        question, "records checked to be alike", [*question.outputs, *outputs], agrees, copies
    ).if_plausible(source)


def _rolled(node: Node, shift: int) -> Node:
    return build.gather(node, np.roll(np.arange(node.size), shift))
