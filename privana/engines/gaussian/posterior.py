"""The Normal posterior of affine quantities given affine equalities, and independent draws from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from privana.engines.gaussian.saddle import Saddle
from privana.engines.request import Request
from privana.errors import Declined, ImpossibleObservation, TooLarge
from privana.graph import build
from privana.graph.analysis.affine import MAX_COEFFICIENTS, has_fixed_spread, is_affine, linear_form
from privana.graph.kernels import RELATIVE_ROUNDING
from privana.graph.node import Array, Node, ancestors
from privana.graph.plan import Plan
from privana.joint import Draws, Evidence, Gaussian

MAX_JOINT = 2000
"""The numbers that ``joint`` gives a covariance matrix for."""
_FEW = 100
"""Up to this many numbers are drawn from their own covariance, and not through every record."""
_CHUNK_VALUES = 1 << 20


def joint(request: Request) -> Gaussian:
    """The exact distribution of targets that are affine in Normal variables."""
    normal = _normal_nodes(request)
    _require(request.targets, normal, "the quantity asked for")
    sizes = tuple(target.size for target in request.targets)
    if sum(sizes) > MAX_JOINT:
        raise Declined(f"a covariance matrix is given for up to {MAX_JOINT:,} numbers, not {sum(sizes):,}")
    posterior = _Posterior(request.targets, request.conditions)
    return Gaussian(posterior.mean, posterior.root(), sizes)


def means(request: Request) -> Gaussian:
    """The same for any number of targets, with the covariance left empty."""
    _require(request.targets, _normal_nodes(request), "the quantity asked for")
    sizes = tuple(target.size for target in request.targets)
    return Gaussian(_Posterior(request.targets, request.conditions).mean, np.empty((0, 0)), sizes)


def evidence(request: Request) -> Evidence:
    """The joint density of the observed values."""
    means(request)  # a contradiction is raised here
    prior = joint(Request(tuple(_gaps(request.conditions))))
    size, scale = len(prior.mean), np.linalg.norm(prior.root, axis=0)
    if size and (not scale.all() or np.linalg.matrix_rank(prior.root / scale, rtol=1e-11) < size):
        raise Declined("some observed values follow from the others, so they have no joint density")
    z = np.linalg.solve(prior.root.T, prior.mean)
    return Evidence(float(-z @ z / 2 - np.linalg.slogdet(prior.root * np.sqrt(2 * np.pi))[1]), size)


def _gaps(equalities: Sequence[Node]) -> list[Node]:
    return [build.apply("subtract", *(build.cast(x, float) for x in node.inputs)) for node in equalities]


def sample(request: Request, draws: int, rng: np.random.Generator) -> Draws:
    """Independent draws of any targets. Only the conditions need be affine in Normal variables."""
    frontier = _frontier(request.targets, _normal_nodes(request))
    drawn, rows = _distinct_elements(frontier)
    posterior = _Posterior(drawn, request.conditions)
    plan = Plan(request.targets, given=frontier)
    values = [np.moveaxis(np.empty((*node.shape, draws), node.dtype), -1, 0) for node in request.targets]
    start = 0
    for flat in posterior.draws(draws, rng):
        count = flat.shape[1]
        given = {node: np.moveaxis(flat[index], -1, 0) for node, index in zip(frontier, rows)}
        for value, part in zip(values, plan.run(count, rng, given)):
            value[start : start + count] = part
        start += count
    return Draws(tuple(values), None, "gaussian")


def _source(node: Node) -> tuple[Node, Array]:
    return (node.inputs[0], node.param) if node.op == "gather" else (node, build.positions(node.shape))


def _frontier(targets: Sequence[Node], normal: set[Node]) -> list[Node]:
    """The Normal nodes to draw. The rest of the targets' graph is run forward from them."""
    stop = {
        node
        for node in normal
        if "concat" not in (node.op, *(x.op for x in node.inputs if node.op == "gather"))
    }
    frontier = [node for node in ancestors(targets, stop) if node in stop and node.op != "const"]
    if sum(node.size for node in frontier) <= _FEW:
        return frontier
    return [node for node in ancestors(frontier) if node.op == "random"]  # arithmetic is quicker in the plan


def _distinct_elements(nodes: Sequence[Node]) -> tuple[list[Node], list[Array]]:
    """Vectors that hold each element once, and where in them, end to end, the elements of each node are.

    Two reads of one element must agree to the last bit, or ``x[0] == x.max()`` would never hold.
    """
    sources = [_source(node) for node in nodes]
    read: dict[Node, list[Array]] = {}
    for source, index in sources:
        read.setdefault(source, []).append(index.ravel())
    distinct = {source: np.unique(np.concatenate(indices)) for source, indices in read.items()}
    starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())])))
    rows = [starts[source] + distinct[source].searchsorted(index) for source, index in sources]
    return [build.gather(source, index) for source, index in distinct.items()], rows


def _normal_nodes(request: Request) -> set[Node]:
    """The nodes that are jointly Normal. Declines unless each condition equates two of them."""
    if not all(condition.applies("close") for condition in request.conditions):
        raise Declined("an observation is not an equality of real numbers")
    sides = [side for condition in request.conditions for side in condition.inputs]
    normal: set[Node] = set()

    def extend(roots: Sequence[Node]) -> None:
        for node in ancestors(roots, stop=normal):
            if normal.issuperset(node.inputs) and (is_affine(node) or has_fixed_spread(node)):
                normal.add(node)

    extend(sides)
    _require(sides, normal, "an observation")
    extend(request.targets)
    return normal


def _require(nodes: Sequence[Node], normal: set[Node], subject: str) -> None:
    for node in ancestors(nodes, stop=normal):
        if node in normal:
            continue
        if node.op == "random":
            fault = "has a random spread" if node.param.family.name == "normal" else "is not Normal"
            raise Declined(f"{subject} depends on {node.param.name!r}, which {fault}")
        step = node.param if node.op in ("map", "reduce") else node.op.replace("blackbox", "a black box")
        raise Declined(f"{subject} passes through {step}, which is not linear")


def _largest_step(nodes: Sequence[Node]) -> float:
    """The size of the numbers that one draw of the nodes passes through."""
    steps = Plan(ancestors(nodes)).run(1, np.random.default_rng(0))
    return max(float(np.abs(step[np.isfinite(step)].astype(float)).max(initial=0)) for step in steps)


class _Posterior:
    """Jointly Normal nodes, flattened end to end, given that the two sides of each condition are equal."""

    def __init__(self, nodes: Sequence[Node], conditions: Sequence[Node]):
        gaps = _gaps(conditions)
        try:
            form = linear_form([*nodes, *gaps], standardise=True, hubs=True)
        except TooLarge:
            raise Declined(f"the program has over {MAX_COEFFICIENTS:,} linear coefficients") from None
        if not (np.isfinite(form.matrix.data).all() and np.isfinite(form.offset).all()):
            raise Declined("the program or an observation holds an infinite or missing number")
        size, (height, width) = sum(node.size for node in nodes), form.matrix.shape
        hubs = np.arange(-form.hubs, 0)
        matrix = form.matrix - sparse.csr_array(
            (np.ones(form.hubs), (height + hubs, width + hubs)), (height, width)
        )
        # Only the variables that a constraint reads enter the system. The others keep their prior.
        counts = np.bincount(matrix[size:].indices, minlength=width)
        tied, free = np.flatnonzero(counts), np.flatnonzero(counts == 0)
        self._tied, self._free = matrix[:size][:, tied], matrix[:size][:, free]
        self._free = self._free[:, np.unique(self._free.indices)]
        constraints, value = matrix[size:][:, tied], -form.offset[size:]
        self._normals, self._height = len(tied) - form.hubs, len(value)
        self._saddle = Saddle(constraints, form.hubs) if len(tied) else None
        centre = self._solve(np.zeros((len(tied), 1)), value[:, None], polish=1)[:, 0]
        scale = abs(constraints) @ (np.abs(centre) + 1) + form.magnitude[size:]
        gap = np.abs(constraints @ centre - value)
        excess = (gap - RELATIVE_ROUNDING * scale).max(initial=0)
        # A redundant release inherits the rounding of the releases that imply it, and of terms that cancel.
        if excess > 0 and excess > 1e-14 * max(scale.max(), _largest_step(gaps)):
            raise ImpossibleObservation(
                f"The observations contradict each other: one differs by {gap.max():.3g} from what the "
                "program and the others imply. If the released numbers were rounded, round them in the "
                "program too, or read them with precision=."
            )
        self.mean: Array = self._tied @ centre + form.offset[:size]

    def _solve(self, force: Array, value: Array | None = None, polish: int = 0) -> Array:
        value = np.zeros((self._height, force.shape[1])) if value is None else value
        return self._saddle.solve(force, value, polish) if self._saddle else force

    def root(self) -> Array:
        """A square root ``R`` of the covariance ``R.T @ R``, which keeps small variances accurate."""
        size, width = self._tied.shape
        if size * (width + self._free.shape[1]) > 2 * MAX_COEFFICIENTS:
            raise Declined(f"the covariance of {size:,} numbers over so many records is too large")
        force = self._tied.T.toarray()
        spread = self._solve(force, polish=1)[: self._normals]
        # What the releases determine has no variance at all, and not one of rounding error.
        spread[:, np.linalg.norm(spread, axis=0) <= 1e-13 * np.linalg.norm(force, axis=0)] = 0
        root = np.vstack([spread, self._free.T.toarray()])
        return np.asarray(np.linalg.qr(root, mode="r")) if root.size else np.zeros((0, size))

    def draws(self, draws: int, rng: np.random.Generator) -> Iterator[Array]:
        """Chunks of draws, one in each column. A prior draw is projected onto the constraints."""
        size, width = self._tied.shape
        free = self._free.shape[1]
        few = size <= min(_FEW, draws) and size * (width + free) <= MAX_COEFFICIENTS
        root = self.root() if few else None
        chunk = max(_CHUNK_VALUES // (1 + size if few else size + width + free), 8)
        for start in range(0, draws, chunk):
            count = min(chunk, draws - start)
            if root is not None:
                flat = root.T @ rng.standard_normal((len(root), count))
            else:
                force = np.zeros((width, count))
                rng.standard_normal(out=force[: self._normals])
                flat = self._tied @ self._solve(force)
                if free:
                    flat += self._free @ rng.standard_normal((free, count))
            flat += self.mean[:, None]
            yield flat
