"""Proofs on generated mechanisms, right and broken, held to enumeration of the real code."""

import itertools
import math
import os
import runpy
from collections import defaultdict

import numpy as np
import pytest

import privana as pv
from privana.budget import Budget
from privana.lifting.model import analyse
from privana.proofs import between_secrets, prove

EXAMPLES = int(os.environ.get("PRIVANA_EXAMPLES", 40))
RELATIONS = ["replace_one", "add_remove", "one_by_1", "all_by_1"]


def loaded(source, folder, seed):
    (path := folder / f"mechanism_{seed}.py").write_text(f"import numpy as np\n{source}")
    return runpy.run_path(str(path))


def neighbours(values, size, relation):
    points = list(itertools.product(values, repeat=size))
    if relation == "add_remove":
        return [(x, x[:i] + x[i + 1 :]) for x in points for i in range(size)]
    moves = {(a, b): np.abs(np.subtract(a, b)) for a, b in itertools.combinations(points, 2)}
    return [
        pair
        for pair, move in moves.items()
        if (relation == "all_by_1" or np.count_nonzero(move) == 1)
        and (relation == "replace_one" or move.max() <= 1)
    ]


def filled(rng, templates, **parts):
    """One of the templates, with each <name> replaced by a fresh choice."""
    text = templates[rng.integers(len(templates))]
    parts["c"] = lambda: str(rng.choice([-2, -1, 0, 1, 2, 3, 0.5, 1.5]))
    for name, part in parts.items():
        while f"<{name}>" in text:
            text = text.replace(f"<{name}>", f"({part()})", 1)
    return text


VECTORS = """
np.clip(<v>, -1, <c>); <v> * <c>; <v> + <v>; <v> - <v>; <v> * <v>; np.abs(<v>); (<v> > <c>) * 1
(<v> == <c>) * 1; np.where(<v> >= <c>, <v>, <v>); np.maximum(<v>, <v>); np.sort(<v>); np.cumsum(<v>)
<v>[::-1]; <v> - <s>; np.floor(<v> / 2); <v> ** 2; <v> % 2; np.exp(<v> / 4); np.argsort(<v>, kind="stable")
-<v>; np.digitize(<v>, [0, 1.5]); <v> / (<v> + 5); <v> * np.arange(len(x)); <v>.astype(int); np.roll(<v>, 1)
np.array([5, 1, 2])[np.clip(<v>, 0, 2).astype(int)]; (<v> * 100).astype(int).astype(np.int8) * 1.0
np.sqrt(np.abs(<v>))
"""
SCALARS = """
<v>.sum(); <v>.sum(); <v>.mean(); <v>.max(); <v>.min(); np.median(<v>); <v>[0]; <v>[-1]; len(x)
np.argmax(<v>); sum(t for t in <v> if t > <c>); (<v> > <c>).any() * 1; (<v> > <c>).all() * 1; <s> + <s>
<s> - <s>; <s> * <s>; abs(<s>); <s> if <s> > <c> else <s>; max(<s>, <c>); <v>[np.argmin(<v>)]; <v>.prod()
<v>.var(); np.bincount(np.clip(<v>, 0, 2).astype(int), <v>, 3)[1]; <s> / (1 + abs(<s>)); sum(<v>)
len(<v>[x > 0])
"""


def choices(text):
    return [item.strip() for item in text.strip().replace("\n", ";").split(";")]


def scalar(rng, depth):
    def vector(depth):
        if depth <= 0 or rng.random() < 0.3:
            return "x"
        return filled(rng, choices(VECTORS), v=lambda: vector(depth - 1), s=lambda: scalar(rng, depth - 1))

    templates = choices(SCALARS)[: None if depth > 0 else 8]
    return filled(rng, templates, v=lambda: vector(depth), s=lambda: scalar(rng, depth - 1))


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_no_sensitivity_is_below_the_enumerated_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    relation, whole, gaussian = RELATIONS[seed % 4], rng.random() < 0.5, rng.random() < 0.3
    signals = ", ".join(scalar(rng, rng.integers(3)) for _ in range(rng.integers(1, 4)))
    code = loaded(
        f"def signals(x):\n    return [{signals}]\n"
        f"def release(x):\n    return [s + np.random.{'normal' if gaussian else 'laplace'}(0, 2) "
        "for s in signals(x)]\n",
        tmp_path,
        seed,
    )
    prior = (pv.DiscreteUniform if whole else pv.Uniform)("x", -1, 2, num_elements=3)
    values = [-1, 0, 1, 2] if whole else [-1.0, 0.0, 0.5, 1.0, 1.5 + 1e-9, 2.0]
    found = prove(pv.Program(dataset=[prior], function=code["release"]), relation, Budget())
    pairs = neighbours(values, 3, relation)
    with np.errstate(all="ignore"):
        at = {x: np.array(code["signals"](np.array(x)), float) for x in {*itertools.chain(*pairs)}}
    shifts = [np.where(at[a] == at[b], 0, np.abs(at[a] - at[b]) / 2) for a, b in pairs]
    worst = np.linalg.norm(np.nan_to_num(shifts, nan=math.inf), 1 + gaussian, axis=1).max()
    if gaussian:
        assert found.delta(0.0) >= math.erf(worst / 8**0.5) - 1e-9, signals
    else:
        assert found.epsilon(0.0) >= worst * (1 - 1e-9) - 1e-12, signals


NOISY = ["x[0] + a", "x[-1] + b", "x[1] + c", "x[0] + b", "x[1] - c", "x.sum() + a", "1 + c", "b", "x[1]"]
STEPS = """max(<n>, <n>); min(<n>, <n>); <n> + <n>; <n> - <n>; abs(<n>); -<n>; 2 * <n>; <n> if <t> else <n>"""
TESTS = """<n> > <n>; <n> >= <n>; <n> < <c>; <n> <= <n>; <t> and <t>; <t> or <t>; not <t>"""
RESULTS = """
<t>; [<t>, <t>]; <n> if <t> else None; 0 if <t> else 1 if <t> else 2; int(np.argmax([<n>, <n>, <n>]))
np.argsort([<n>, <n>, <n>], kind="stable")[:2].tolist(); [i for i, t in enumerate([<t>, <t>]) if t]
(<n>, <t>); int(np.argmin([<n>, <n>])); x[0] if <t> else <t>; (<n>, <n>); <n> if <t> else <n>
sum([<t>, <t>])
"""
DRAWS = {
    "laplace": "np.random.laplace(0, {scale})",
    "exponential": "np.random.exponential({scale})",
    "geometric": " - ".join(["np.random.geometric(1 - np.exp(-1 / {scale}))"] * 2),
}


def comparisons(rng):
    def number(depth):
        if depth <= 0 or rng.random() < 0.7:
            return NOISY[min(rng.geometric(0.3) - 1, len(NOISY) - 1)]
        return filled(rng, choices(STEPS), n=lambda: number(depth - 1), t=lambda: test(depth - 1))

    def test(depth):
        templates = choices(TESTS)[: None if depth > 0 else 4]
        return filled(rng, templates, n=lambda: number(depth), t=lambda: test(depth - 1))

    return filled(rng, choices(RESULTS), n=lambda: number(1), t=lambda: test(1))


def law(result, x, kinds, scales, fineness):
    """The output's law with the noise on a lattice, which the proofs' shifts keep, and the mass cut off."""
    axes = []
    for kind, scale in zip(kinds, scales):
        step = 1 if kind == "geometric" else 1 / fineness
        points = np.arange(-9 * scale * (kind != "exponential"), 9 * scale + step, step)
        fall = math.exp(-step / scale)
        mass = fall ** np.abs(points / step) * (1 - fall) / (1 + fall * (kind != "exponential"))
        axes.append(list(zip(points.tolist(), mass.tolist())))
    chances, x = defaultdict(float), np.array(x)
    for (a, p), (b, q), (c, r) in itertools.product(*axes):
        output = result(x, a, b, c)
        chances[tuple(output) if isinstance(output, list) else output] += p * q * r
    return chances, 1 - sum(chances.values())


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_no_alignment_is_below_the_enumerated_epsilon(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for attempt in range(50):  # until one is proven
        relation, text = RELATIONS[rng.integers(4)], comparisons(rng)
        kinds, scales = rng.choice(list(DRAWS), 3, p=[0.6, 0.2, 0.2]), rng.choice([1, 1, 2], 3)
        noise = ", ".join(DRAWS[kind].format(scale=scale) for kind, scale in zip(kinds, scales))
        code = loaded(
            f"def result(x, a, b, c):\n    return {text}\ndef release(x):\n    return result(x, {noise})\n",
            tmp_path,
            attempt,
        )
        size = 2 + (relation == "add_remove")
        program = pv.Program(dataset=[pv.Bernoulli("x", num_elements=size)], function=code["release"])
        found = prove(program, relation, Budget())
        if found.proven and (seed % 3 == 0 or found.method != "sensitivity"):
            break
    pairs = neighbours([0, 1], size, relation)
    pairs = [pairs[i] for i in rng.permutation(len(pairs))[:4]]
    ratio = math.exp(min(found.epsilon(0.0), 50))

    def holds(fineness):
        laws = {x: law(code["result"], x, kinds, scales, fineness) for x in {*itertools.chain(*pairs)}}
        for a, b in pairs + [pair[::-1] for pair in pairs]:
            (p, _), (q, cut) = laws[a], laws[b]
            if (
                sum(max(mass - ratio * q.get(output, 0), 0) for output, mass in p.items())
                > ratio * cut + 1e-12
            ):
                return False
        return True

    assert holds(1) or holds(2), (
        text,
        relation,
        kinds,
        scales,
    )  # noise that counts twice is shifted by halves


COINED = """
x[m].sum() + z; (x * m).sum() + z; x[o[:1]].sum() + z; x[o[:2]].sum() + z; x[o][0] - x[o][1] + z
x[~m].sum() + z; np.where(m, x, 2 - x).sum(); tuple(((x > 0) ^ m).tolist()); int((x[0] > 1) ^ m[0])
((x == 1) ^ m).sum() + z; x[m].sum() + x[0] + z; x[m].sum() + m.sum() + z; x[o[0]] + x[-1] + z
np.where(m, x, o).max(); m.sum(); o[0]; m[-1]; (x[o] * m).sum() + z; max(x[m].sum(), 1) + z
np.where(m, x > 0, o > 0).sum(); (x[o[0]] > 0) ^ m[0]
"""


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_no_credit_for_coins_or_samples_passes_the_enumerated_privacy(seed, tmp_path):
    rng = np.random.default_rng(seed)
    relation, text = RELATIONS[seed % 3], ", ".join(rng.choice(choices(COINED), 1 + (rng.random() < 0.4)))
    coins = rng.choice(["np.random.rand(len(x)) < 0.25", "np.random.binomial(1, 0.25, len(x)) == 1"])
    code = loaded(
        f"def result(x, m, o, z):\n    return ({text},)\ndef release(x):\n    return result(x, {coins}, "
        f"np.random.permutation(len(x)), {DRAWS['geometric'].format(scale=0.5)})\n",
        tmp_path,
        seed,
    )
    program = pv.Program(dataset=[pv.DiscreteUniform("x", 0, 2, num_elements=3)], function=code["release"])
    found = prove(program, relation, Budget())
    pairs = neighbours([0, 2] if seed % 2 and relation != "one_by_1" else [0, 1], 3, relation) * found.proven
    laws = {x: defaultdict(float) for x in itertools.chain(*pairs)}
    for x, chances in laws.items():
        masks, orders = (
            itertools.product([False, True], repeat=len(x)),
            list(itertools.permutations(range(len(x)))),
        )
        for m, o, z in itertools.product(masks, orders if "o" in text else orders[:1], range(-12, 13)):
            chance = 0.25 ** sum(m) * 0.75 ** (len(x) - sum(m)) * math.tanh(1) * math.exp(-2 * abs(z))
            chances[code["result"](*map(np.array, (x, m, o)), z)] += chance / (
                len(orders) if "o" in text else 1
            )
    for epsilon in (0.0, 0.4, min(found.epsilon(0.0), 6)):
        for a, b in pairs + [pair[::-1] for pair in pairs]:
            excess = sum(max(p - math.exp(epsilon) * laws[b].get(y, 0), 0) for y, p in laws[a].items())
            assert excess <= found.delta(epsilon) + 1e-7, (text, relation, epsilon, a, b)


SIGNALS = "x[0]; x[0] + x[1]; x[1] - x[0]; x[0] * x[1]; abs(x[0] - 1); max(x); 2 * x[0]; x[0] > x[1]; x[1]"
SITES = "<s> + a; <s> + b; <s> - a; <s> + 2 * b; <s> + a + b; (<s> + a) / 2"
SHOWN = """
<y>; <y> > <c>; <y> <= <c>; <y> == <c>; np.clip(<y>, <c>, 3); np.maximum(<y>, <c>); abs(<y> - 1); <y> % 3
np.floor(<y> / 4); abs(<y> - 1) > 3; (<y> > 3) ^ (<y> < -1); np.minimum(<y>, <y>); <y> + <y>; <y> * x[1]
"""


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_what_the_tails_attain_is_within_the_enumerated_epsilon(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def site():
        return filled(rng, choices(SITES), s=lambda: rng.choice(choices(SIGNALS)))

    text = ", ".join(filled(rng, choices(SHOWN), y=site) for _ in range(rng.integers(1, 3)))
    noise = DRAWS["geometric"].format(scale=1)
    code = loaded(
        f"def result(x, a, b):\n    return [{text}]\n"
        f"def release(x):\n    return result(x, {noise}, {noise})\n",
        tmp_path,
        seed,
    )
    prior = pv.DiscreteUniform("x", 0, 2, num_elements=2)
    (x,), values = prior.value.nodes, np.arange(3.0)
    low, found = analyse(
        pv.Program(dataset=[prior], function=code["release"]),
        lambda model: between_secrets(
            model.output.nodes, {x: np.array([True, False])}, [x], (values, values), Budget()
        ),
    )
    a, b = np.indices((81, 81)).reshape(2, -1) - 40
    rows = [np.array(code["result"](np.array(x), a, b), float) for x in itertools.product(range(3), repeat=2)]
    codes = np.unique(np.hstack(rows), axis=1, return_inverse=True)[1].reshape(3, -1)
    laws = np.array([np.bincount(x, np.tile(np.exp(-abs(a) - abs(b)), 3), codes.max() + 1) for x in codes])
    laws = laws[:, laws.max(axis=0) > 1e-9]  # rarer outputs feel the cut of the noise
    with np.errstate(divide="ignore"):
        truth = np.ptp(np.log(laws), axis=0).max()
    assert low - 1e-4 <= truth <= found.epsilon(0.0) + 1e-4, text
