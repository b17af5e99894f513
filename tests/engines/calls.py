"""Engines called directly, as the tests need them."""

from dataclasses import replace

import numpy as np

from privana.budget import Budget
from privana.engines.engine import EXACT
from privana.engines.likelihood import weighted
from privana.engines.pymc import nuts
from privana.engines.request import Effort
from privana.engines.selection import Selection


def sample(request, chains, draws, method, rng, budget=None):
    """By the samplers alone, as for a trace."""
    task = Selection(method, budget or Budget()).sampling(request, rng, for_trace=True)
    return _samplers_only(task).draw(chains, draws)


def by_nuts(request, chains, draws, rng, budget=None):
    return nuts.sample(weighted(request), Effort(rng, budget or Budget()), chains, draws)


def batches(request, method, count, budget=None):
    """As for a query."""
    budget = budget or Budget()
    task = Selection(method, budget).sampling(request, np.random.default_rng(0))
    return list(_samplers_only(task).batches(count, budget))


def _samplers_only(task):
    return replace(task, engines=tuple(engine for engine in task.engines if engine.methods != EXACT))
