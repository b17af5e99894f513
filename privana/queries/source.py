"""What every query reads: a program or a trace, behind one interface.

A query is ``ask(source, work, options)``. ``work`` lifts its expressions in ``source.scope``, tries
``source.exact``, and otherwise feeds on draws through ``source.refine`` or ``source.batches``.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from privana.engines import choice
from privana.engines.request import Effort, Request
from privana.errors import InferenceError, SpecificationError
from privana.graph.node import Node
from privana.graph.plan import Plan
from privana.inference.doubts import analyse_closely
from privana.inference.progress import interruptible
from privana.inference.settings import Options, Settings
from privana.joint import Draws, Gaussian, Table
from privana.lifting.model import Model, Scope, analyse_draws
from privana.spec.program import Program
from privana.values.layouts import Value

if TYPE_CHECKING:
    from privana.inference.stored import Stored

T = TypeVar("T")

_FIRST_EXACT_BATCH = 4000
_CHEAP_DRAWS, _CHEAP_WORK, _CHEAP_SECONDS = 1 << 21, 0.5, 10.0
"""Precision beyond what is required is sought only within these. ``_CHEAP_WORK`` is in estimated seconds."""


class Source:
    """The attacker's belief, after the release or (from ``before``) ahead of it."""

    scope: Scope
    settings: Settings
    rng: np.random.Generator
    observed: bool
    """Whether anything was ``given``."""
    output_name: str
    complete: bool
    """Whether the variables' layouts allow all that can happen, and not just what a black box has shown."""

    @property
    def output(self) -> Value:
        return self.scope.express(self.output_name)

    def before(self) -> Source:
        """The belief before the release. It shares the scope, so the same nodes serve both."""
        raise NotImplementedError

    def solve(
        self,
        targets: Sequence[Node],
        *,
        gaussian: Callable[[Any, Request], T],
        discrete: Callable[[Any, Request, float], T],
    ) -> T | None:
        """Put a task to the exact engines, as ``choice.choose`` does. ``None`` means: use draws."""
        return None

    def exact(self, targets: Sequence[Node]) -> Table | Gaussian | None:
        """The exact joint distribution, if it is cheap. With ``method="exact"`` it is never ``None``."""
        joint: Table | Gaussian | None = self.solve(
            targets,
            gaussian=lambda engine, request: engine.joint(request),
            discrete=lambda engine, request, budget: engine.joint(request, budget),
        )
        return joint

    def batches(self, targets: Sequence[Node]) -> Generator[Draws, None, None]:
        """Mutually independent batches: a trace's one, or a program's until the time limit."""
        raise NotImplementedError

    def cheap_draws(self, targets: Sequence[Node]) -> float:
        """How many draws cost next to nothing."""
        return 0

    def refine(self, targets: Sequence[Node], absorb: Callable[[Draws], tuple[float, float]]) -> None:
        """Feed batches to ``absorb`` until the answer is precise, or the draws or the time run out.

        ``absorb`` returns the present half-width as a multiple of the one required, and as a multiple
        of the one worth having while that is cheap.

        To stop as soon as an interval looks narrow would favour those that are narrow by chance. So
        the look before must have foretold that this many draws would do. A first batch of a thousand
        independent draws is exempt: its size was fixed beforehand, and its width varies little.
        """
        cheap_draws = self.cheap_draws(targets)
        cheap_until = time.monotonic() + min(_CHEAP_SECONDS, self.settings.time_limit / 4)
        count, foretold = 0, (math.inf, math.inf)
        with contextlib.closing(self.batches(targets)) as batches:
            for batch in batches:
                ratios = absorb(batch)
                if not count and batch.groups is None and len(batch.values[0]) >= 1000:
                    foretold = (0.0, 0.0)
                count += len(batch.values[0])
                required, wished = (ratio <= 1 and count >= need for ratio, need in zip(ratios, foretold))
                if required and (wished or count >= cheap_draws or time.monotonic() > cheap_until):
                    return
                foretold = (count * ratios[0] * ratios[0], count * ratios[1] * ratios[1])


class ProgramSource(Source):
    def __init__(self, model: Model, conditions: tuple[Node, ...], settings: Settings, deadline: float):
        self.scope = self.model = model
        self.conditions = conditions
        self.settings = settings
        self.deadline = deadline
        """On the clock of ``time.monotonic``."""
        self.rng = np.random.default_rng([settings.seed, len(conditions)])
        self.observed = any(not observation.assumed for observation in model.program.observations)
        self.output_name = model.program.name
        self.complete = not model.lifted[0].black_boxes

    def before(self) -> ProgramSource:
        deadline = max(self.deadline, time.monotonic() + self.settings.time_limit / 4)
        source = ProgramSource(self.model, self.model.assumptions, self.settings, deadline)
        source.observed = False
        return source

    def request(self, targets: Sequence[Node]) -> Request:
        return Request(tuple(targets), self.conditions)

    def solve(
        self,
        targets: Sequence[Node],
        *,
        gaussian: Callable[[Any, Request], T],
        discrete: Callable[[Any, Request, float], T],
    ) -> T | None:
        request = self.request(targets)
        if self.settings.method in ("auto", "exact"):
            request = choice.without_unrelated(request, self.settings.time_limit)
        return choice.choose(
            request,
            self.settings.method,
            gaussian=lambda engine: gaussian(engine, request),
            discrete=lambda engine, budget: discrete(engine, request, budget),
            time_limit=self.settings.time_limit,
        ).answer

    def batches(self, targets: Sequence[Node]) -> Generator[Draws, None, None]:
        from privana.engines import sampling

        method = "auto" if self.settings.method == "exact" else self.settings.method
        effort = Effort(self.rng.spawn(1)[0], self.settings.cores, self.deadline)
        request = self.request(targets)
        # A posterior may be exact even though the question about it is not.
        largest = max(sampling.BATCH_VALUES // max(sum(target.size for target in targets), 1), 64)
        largest = min(
            largest, max(int(sampling.BATCH_SECONDS / (sum(choice.seconds_per_draw(request)) or 1)), 256)
        )
        size = min(_FIRST_EXACT_BATCH, largest)
        while batch := choice.exact_draws(request, size, effort.rng, method, self.settings.time_limit):
            yield batch
            if time.monotonic() > self.deadline:
                return
            size = min(2 * size, largest)
        yield from sampling.stream(request, method, effort)

    def cheap_draws(self, targets: Sequence[Node]) -> float:
        traced, _ = choice.seconds_per_draw(self.request(targets))
        return _CHEAP_WORK / max(traced, _CHEAP_WORK / _CHEAP_DRAWS)


class TraceSource(Source):
    def __init__(self, scope: Scope, stored: Stored, settings: Settings):
        self.scope = scope
        self.stored = stored
        self.settings = settings
        self.rng = np.random.default_rng(settings.seed)
        self.observed = stored.observed
        self.output_name = stored.output_name
        self.complete = stored.traced

    def before(self) -> TraceSource:
        return TraceSource(self.scope, self.stored.before(), self.settings)

    def batches(self, targets: Sequence[Node]) -> Generator[Draws, None, None]:
        stored = self.stored
        plan = Plan(targets, given=stored.keys())
        values = tuple(plan.run(stored.count, self.rng, stored, self.settings.cores))
        yield Draws(values, stored.groups(values, plan.given), stored.sampler, stored.window)


@interruptible()
def ask(source: Any, work: Callable[[Source], T], options: Options) -> T:
    """Check the options, open the program or the trace, and do the work, which may be started again."""
    settings = Settings.of(options)
    if isinstance(source, Program):
        deadline = time.monotonic() + settings.time_limit
        return analyse_closely(
            source, lambda model: work(ProgramSource(model, model.conditions, settings, deadline))
        )
    from privana.inference.stored import Stored  # it brings in pandas, which a program may not need

    stored = Stored.open(source)
    if settings.method == "exact":
        raise InferenceError("A trace holds only draws. For an exact answer, ask the program itself.")
    if settings.method != "auto":
        raise SpecificationError(
            "A trace has been sampled already. Pass method= to infer, or ask the program."
        )
    return analyse_draws(stored.variables, stored, lambda scope: work(TraceSource(scope, stored, settings)))


def merged(batches: Sequence[Draws]) -> Draws:
    """Independent batches as one, with their groups kept apart."""
    if len(batches) == 1:
        return batches[0]
    values = tuple(map(np.concatenate, zip(*(batch.values for batch in batches))))
    windows = [batch.window for batch in batches if batch.window is not None]
    groups, start = [], 0
    for batch in batches:
        own = np.arange(len(batch.values[0])) if batch.groups is None else batch.groups - batch.groups.min()
        groups.append(own + start)
        start += int(own.max()) + 1
    grouped = any(batch.groups is not None for batch in batches)
    return Draws(
        values, np.concatenate(groups) if grouped else None, batches[-1].method, max(windows, default=None)
    )
