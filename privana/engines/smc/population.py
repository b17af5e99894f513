"""A run of the population sampler: start, settle, record. In doubt it does more work, and then refuses."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from privana.engines.engine import Sampler
from privana.engines.latent import Latent, State, joined
from privana.engines.rejection import Rejection
from privana.engines.request import Effort
from privana.engines.sampling import Sampling
from privana.engines.smc.kernel import Kernel
from privana.engines.smc.mixing import FORGOTTEN, islands_agree, memory
from privana.engines.smc.search import Search
from privana.engines.smc.target import FAR, FROZEN, LIKELIHOOD, Population, Target
from privana.engines.smc.tempering import NoMatch, temper
from privana.engines.smc.tuning import Tuned, economise
from privana.errors import Declined, InferenceError, NotFound, TooLarge
from privana.graph.cost import BOX_SECONDS
from privana.graph.node import Array
from privana.joint import Draws

ISLANDS = 32
WORK_SECONDS = 90.0
"""The nominal work after which a run gives up."""
LARGEST_STATE = 1 << 25
MOST_ELEMENTS = LARGEST_STATE // (16 * ISLANDS)
_ADVICE = "Observe less of the output, or allow a range or give precision= in place of an exact value."


def sampler(task: Sampling) -> Sampler:
    return partial(sample, task.latent, task.rejection, task.effort, _Learnt())


@dataclass
class _Learnt:
    """What one run hands on to the next on the same model."""

    search: Search | None = None
    diligence: int = 1


def sample(
    latent: Latent, rejection: Rejection, effort: Effort, learnt: _Learnt, chains: int, draws: int
) -> Draws:
    """``chains * draws`` draws. Each chain is made of whole islands, and each island is a group."""
    if latent.size > MOST_ELEMENTS:
        raise TooLarge(
            f"The observations tie {latent.size:,} random values together, and the limit for MCMC is "
            f"{MOST_ELEMENTS:,}. Replace the records that you do not ask about by a prior on their total."
        )
    # Freeing one large block makes glibc keep and reuse smaller ones. Otherwise it hands each temporary
    # back to the system, and page faults take half of the time.
    np.empty(31 << 17)
    islands = chains * math.ceil(ISLANDS / chains)
    size = 64 if rejection.seconds < 5e-6 else 32 if rejection.seconds < BOX_SECONDS else 16
    tries = max((150 if latent.results else 40) * islands * size, 0.7 / rejection.seconds)
    exact = rejection.draw(islands * (size if latent.results else max(size, 48)), tries)
    # Noise that is drawn afresh makes a move hardly likelier to match than a new draw is.
    spare = 160 if latent.noisy else 40 * bool(latent.results)
    most = min(5 * islands * size, chains * draws + 1)
    while exact and 2 * exact.count < min(spare * rejection.rate * islands * size, most):
        if (more := rejection.draw(exact.count, math.inf)) is None:
            break
        exact = joined(exact, more)
    first = exact or latent.draw(islands * size, effort)
    pilot = latent.draw(128, effort) if exact else first
    seconds = WORK_SECONDS * max(1, chains * draws / 10_000)
    kernel = Kernel(Target(latent, pilot, effort), seconds, [] if exact else None)  # exact draws lack nothing
    try:
        if exact:
            # Independent draws from the posterior need no settling, and can be split into more groups.
            beta = np.where(kernel.target.kinds == LIKELIHOOD, 1.0, FROZEN)
            population = Population(exact, kernel.target.energies(exact), beta, 4 * islands)
            sweeps = _pace(kernel, population)
        else:
            population, sweeps = _settled(kernel, first, islands, learnt)
        return _record(kernel, population, sweeps, chains, draws)
    except Declined:
        raise _out_of_time(effort) from None


def sample_from(latent: Latent, effort: Effort, starts: State, chains: int, draws: int) -> Draws:
    """The same from states that meet the observations, in no known proportion. They must be forgotten."""
    islands = chains * math.ceil(ISLANDS / chains)
    state = latent.select(starts, np.tile(np.arange(32 * islands) % starts.count, (latent.part_count, 1)))
    kernel = Kernel(Target(latent, latent.draw(128, effort), effort), WORK_SECONDS / 3, [])
    beta = np.where(kernel.target.kinds == LIKELIHOOD, 1.0, FROZEN)
    population = Population(state, kernel.target.energies(state), beta, islands)
    if not (np.abs(population.energies) < FAR).all():
        raise Declined("the noise cannot explain some of the solutions")
    if (sweeps := _burn_in(kernel, population, None, 0.0, False)) is None:
        raise Declined("the chains do not forget the solutions that they start from")
    for _ in range(2 * math.ceil(sweeps)):  # the starts were extreme, so a faint memory is a bias
        kernel.sweep(population)
    return _record(kernel, population, sweeps, chains, draws)


def _out_of_time(effort: Effort) -> InferenceError:
    longer = " Or allow a longer time_limit." * effort.budget.expired
    return InferenceError(
        f"The Markov chains had not explored the posterior when the time ran out. {_ADVICE}{longer}"
    )


def _settled(kernel: Kernel, start: State, islands: int, learnt: _Learnt) -> tuple[Population, float]:
    """A population that stands for the posterior, and the sweeps in which it forgets itself."""
    target, latent = kernel.target, kernel.target.latent
    search = learnt.search = learnt.search or Search(kernel, start)
    count = start.count
    for diligence in range(learnt.diligence, 6):
        if diligence > 1:
            start = latent.draw(count * 4 ** (diligence - 1), target.effort)
            # Moves that were tuned to the posterior would hold back all the islands alike.
            kernel.moves = [Tuned(tuned.move) for tuned in kernel.moves]
        began = kernel.budget.spent
        population = Population(start, target.energies(start), np.zeros(len(target.kinds)), islands)
        try:
            evidence = temper(kernel, population, diligence)
            pooled, weighed = search.complete(kernel, population, evidence, diligence)
        except NoMatch:
            failure: InferenceError = NotFound(
                "No inputs were found that meet the observations, which may be impossible. Check the "
                f"observed values against the priors. {_ADVICE}"
            )
            if diligence > 1 and not (population.energies[target.kinds != LIKELIHOOD] == 0).all(axis=0).any():
                break
        else:
            spent = kernel.budget.spent - began
            if weighed and (sweeps := _burn_in(kernel, population, evidence, spent, pooled)) is not None:
                learnt.diligence = diligence
                return population, sweeps
            failure = InferenceError(
                "The Markov chains disagree: the observations leave separate possibilities that the moves "
                f"cannot pass between. {_ADVICE}"
            )
        if (
            4 * start.count * max(latent.size, 1) > LARGEST_STATE
            or 3 * (kernel.budget.spent - began) > kernel.budget.allowed - kernel.budget.spent
        ):
            break
    raise failure


def _burn_in(
    kernel: Kernel, population: Population, evidence: Array | None, tempering: float, pooled: bool
) -> float | None:
    """Sweep until the start is forgotten, or until it is clear that only the islands' weights can help."""
    began = kernel.budget.spent
    kernel.rescale(population)
    for tuned in kernel.moves:  # a move that was idle on the way may be the one that matters here
        tuned.credit, tuned.benefit = 1.0, None
    features = kernel.features
    before, done, total = features(population), 0, 0
    history, slow = [(0, 1.0)], np.empty(0, int)
    while True:
        more = max(done // 2, 2)
        for _ in range(more):
            kernel.sweep(population, slow=slow)
        done, total = done + more, total + more
        after = features(population)
        left = memory(before, after, population.islands)
        if not len(left.slow):
            if not left.drifted:
                return done
            before, done, history = after, 0, history[:1]
            continue
        slow = left.slow if done > 8 else slow
        # The latest rate of forgetting tells a slow decline from a plateau.
        history.append((done, left.correlation))
        then, was = history[max(len(history) - 3, 0)]
        noise = 2 / math.sqrt(population.state.count) if done < 64 else 0
        rate = max(math.log((was + noise) / left.correlation) / (done - then), 1e-9)
        needed = done + math.log(left.correlation / FORGOTTEN) / rate
        cost = (needed - done) * (kernel.budget.spent - began) / total
        if done < 12 or cost < max(tempering, 2.0):
            continue
        if (
            evidence is not None
            and not left.drifted
            and islands_agree(after[left.slow], evidence[np.unique(features.parts[left.slow])], pooled)
        ):
            return done
        if cost > (kernel.budget.allowed - kernel.budget.spent) * 0.7:
            return None


def _pace(kernel: Kernel, population: Population) -> float:
    """Tune the moves on a population that is already right, and see roughly how fast it forgets."""
    kernel.rescale(population)
    if kernel.target.latent.results:  # runs of a black box are dear, so learn from a few particles
        latent = kernel.target.latent
        state = latent.select(population.state, np.tile(np.arange(64), (latent.part_count, 1)))
        few = Population(state, population.energies[:, :64], population.beta, 1)
        for _ in range(4):
            kernel.sweep(few)
        economise(kernel.moves, len(latent.sites), kernel.target.effort.rng)
        return 1.0
    features = kernel.features
    for _ in range(3):
        kernel.sweep(population)
    before = features(population)
    for _ in range(3):
        kernel.sweep(population)
    correlation = memory(before, features(population), population.islands).correlation
    return 3 * math.log(FORGOTTEN) / math.log(np.clip(correlation, 0.01, 0.99))


def _record(kernel: Kernel, population: Population, sweeps: float, chains: int, draws: int) -> Draws:
    target, count = kernel.target, population.state.count
    latent, effort = target.latent, target.effort
    rounds = math.ceil(chains * draws / count)
    kernel.finish_regardless()
    allowance = max(kernel.budget.spent / 2, 1.0) / rounds
    # Each particle's draws lie together, so that diagnostics on the trace see how alike they are.
    each = count * rounds // chains
    slots = (each * np.arange(chains)[:, None] + np.arange(draws) * each // draws).ravel()
    values = [np.empty((len(slots), *node.shape), node.dtype) for node in latent.model.request.targets]
    window = 0.0
    for number in range(rounds):
        began = kernel.budget.spent
        for _ in range(math.ceil(sweeps / 4)):
            kernel.sweep(population, tune=False)
            if kernel.budget.spent - began > allowance:
                break
        window = max(window, target.window(population.energies))
        state = _finished(kernel, population)
        mine = np.flatnonzero(slots % rounds == number)
        chosen = latent.select(state, np.tile(slots[mine] // rounds, (latent.part_count, 1)))
        for kept, value in zip(values, latent.targets(chosen, effort)):
            kept[mine] = value
        effort.budget.progress(0.5 + 0.5 * (number + 1) / rounds)
    groups = slots // (rounds * count // population.islands)
    return Draws(tuple(values), groups, "population-mcmc", window or None)


def _finished(kernel: Kernel, population: Population) -> State:
    state, finishes = population.state, [tuned.move.finish for tuned in kernel.moves if tuned.move.finish]
    if not finishes:
        return state
    state = State(state.values.copy(), {node: value.copy() for node, value in state.results.items()})
    copy = replace(population, state=state)
    with np.errstate(all="ignore"):
        for finish in finishes:
            finish(copy, kernel.prior)
    return state
