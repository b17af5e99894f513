"""Simpler stand-ins for a black box, guessed from a few calls and then checked on fresh ones.

If a stand-in gives another output in at most a share e of the runs, no measure moves by more than e
times its span. That margin goes into the interval, so a wrong guess costs width and never truth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from privana.estimate import proportion_interval
from privana.graph import build
from privana.graph.families import CATEGORICAL, UNIFORM
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.queries.leakage.continuity import real_valued
from privana.queries.leakage.question import Question
from privana.queries.leakage.readings import Features, Fingerprints, Reading, batches, draw, targets_of
from privana.queries.leakage.reductions import MOST_KINDS, fixed_law, origins, record_codes, secret_sources
from privana.queries.source import ProgramSource, Source

MOST_FEATURES = 400
MOST_BANDS = 24
MOST_COPIES = 16
MOST_SCANS = 6
SCAN_SECONDS = 0.15
FIRST_CHECK = 40


@dataclass(frozen=True)
class StandIn:
    question: Question
    name: str
    needs: Sequence[Node]
    agrees: Callable[[Reading], Array]
    """For each draw of ``needs``, whether the stand-in gave the program's output."""
    copies: Sequence[Sequence[Node]] = ()

    def disagreement(self, source: Source, trials: float) -> tuple[int, float]:
        """The runs that differed, and a 95% limit on their probability."""
        agreed = np.concatenate([self.agrees(r) for r in batches(source, targets_of(self.needs), trials)])
        return int((~agreed).sum()), float(proportion_interval(1 - agreed.mean(), len(agreed), 0.9)[1])

    def if_plausible(self, source: ProgramSource) -> StandIn | None:
        return self if self.disagreement(source, FIRST_CHECK)[0] <= 1 else None


def same_outputs(outputs: Sequence[Node], others: Sequence[Node]) -> Callable[[Reading], Array]:
    prints = Fingerprints()
    return lambda reading: prints.of(reading, outputs) == prints.of(reading, others)


def stepwise(
    source: ProgramSource, question: Question, scanned: Sequence[Node], seconds: float
) -> StandIn | None:
    """The program with each scanned input that acts only by its band moved to the middle of the band.

    The secret is moved too, so its question serves only for information.
    """
    inputs = [node for node in ancestors(question.outputs) if node.op == "random"]
    changes = {}
    for node in [node for node in scanned if node in inputs and fixed_law(node)][:MOST_SCANS]:
        if node.param.family is not CATEGORICAL:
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
        tuple(build.replace(question.secret, changes)) if secret_sources(question.secret) else question.secret
    )
    banded = Question(secret, outputs, question.continuous and not real_valued(secret).isdisjoint(secret))
    agrees = same_outputs(question.outputs, outputs)
    return StandIn(banded, "checked bands", question.outputs + outputs, agrees)


def _steps(
    source: ProgramSource,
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
        return prints.of(Reading(dict(zip(outputs, found)), len(context)), outputs)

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


def additive(source: ProgramSource, question: Question, banded: Question, seconds: float) -> StandIn | None:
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
        if terms.size > MOST_FEATURES or draws * seconds > source.settings.time_limit / 10:
            continue
        numbers, reading = Features(fitted), draw(source, [terms, *fitted, *question.outputs], draws)
        fit = _fit(reading[terms].astype(float), numbers.of(reading), terms.dtype.kind != "f")
        if fit is None:
            continue
        weights, offset, units = fit
        totals = build.reduce("sum", build.apply("multiply", weights, terms))
        guesses = [build.apply("add", build.apply("divide", totals, units), offset)]
        outputs = [build.gather(totals, np.flatnonzero(weights.any(axis=1)))] if weights.any() else []
        if followed:
            outputs = guesses = build.replace(question.outputs, _shared_out(guesses[0], parts))
            numbers = Features(question.outputs)
        agrees = partial(_within, numbers, guesses, _slack(numbers.of(reading)))
        simpler = replace(question, outputs=tuple(outputs))
        found = StandIn(simpler, "a checked linear stand-in", [*guesses, *question.outputs], agrees)
        if found.if_plausible(source):
            return found
    return None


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


def _within(numbers: Features, guesses: Sequence[Node], slack: Array, reading: Reading) -> Array:
    return np.asarray((np.abs(reading.matrix(guesses) - numbers.of(reading)) <= slack).all(axis=1))


def _term_sets(source: ProgramSource, arguments: Sequence[Node]) -> Iterator[Node]:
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


def _fit(terms: Array, outputs: Array, whole: bool) -> tuple[Array, Array, Array] | None:
    """``outputs = terms @ weights.T / units + offset``, to within rounding. Whole terms get whole weights."""
    rows = np.flatnonzero(np.isfinite(outputs).all(axis=1))
    if len(rows) < terms.shape[1] + 10:
        return None
    spread = np.where(np.ptp(terms, axis=0) > 0, terms.std(axis=0), 1.0)
    design = np.column_stack([(terms - terms.mean(axis=0)) / spread, np.ones(len(terms))])
    if (
        np.abs(outputs[rows]).max(initial=0.0) > 2.0**48
    ):  # a float could lose the last digit of such an integer
        return None
    slack = _slack(outputs[rows])
    for _ in range(3):  # a run or two may be exceptions
        solution = np.linalg.lstsq(design[rows], outputs[rows], rcond=1e-10)[0]
        misfit = (np.abs(design[rows] @ solution - outputs[rows]) / slack).max(axis=1, initial=0.0)
        if misfit.max() <= 1:
            break
        rows = np.delete(rows, misfit.argmax())
    else:
        return None
    weights = np.where(np.abs(solution[:-1]) > slack / 100, solution[:-1], 0.0).T / spread
    units = np.ones(len(weights))
    if whole:  # rounding in the weights would tell apart records that the program cannot
        units = np.array([_common_denominator(row) for row in weights], float)
        weights = np.rint(weights * units[:, None]).astype(np.int64)
    offset = np.median(outputs[rows] - terms[rows] @ weights.T / units, axis=0)
    return weights, offset, units


def _common_denominator(row: Array) -> int:
    return min(math.lcm(*(Fraction(weight).limit_denominator(100_000).denominator for weight in row)), 10**9)


def exchangeable(source: ProgramSource, question: Question) -> StandIn | None:
    """If the order of the records does not matter, one run tells about each of them as about the target."""
    columns = [node for node in ancestors(question.secret) if node.op == "random" and node.ndim == 1]
    if source.conditions or question.named or not columns or columns[0].size < 3:
        return None
    records = columns[0].shape
    columns = [
        node
        for node in ancestors(question.targets)
        if node.op == "random" and node.shape == records
        if all(parameter.ndim == (node.param.family is CATEGORICAL) for parameter in node.inputs)
    ]
    if any(node.op == "blackbox" for node in ancestors(question.secret)):
        return None
    order = build.argsort(build.random(UNIFORM, "order", (0.0, 1.0), records))
    moved = {node: build.take(node, order) for node in columns}
    outputs = build.replace(question.outputs, moved)
    copies = [
        build.replace(question.secret, {node: _rolled(new, shift) for node, new in moved.items()})
        for shift in range(min(records[0], MOST_COPIES))
    ]
    agrees = same_outputs(question.outputs, outputs)
    return StandIn(
        question, "records checked to be alike", [*question.outputs, *outputs], agrees, copies
    ).if_plausible(source)


def _rolled(node: Node, shift: int) -> Node:
    return build.gather(node, np.roll(np.arange(node.size), shift))
