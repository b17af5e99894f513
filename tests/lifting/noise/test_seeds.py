"""Noise that the code determines is no noise, and noise that repeats is not independent."""

import random

import numpy as np
import pytest

import privana as pv
from privana.lifting.noise import mersenne
from tests.lifting.agreement import function_of
from tests.lifting.scripts import assert_chance, module_of, of_a_bit

CONSTANT = [
    "d = stats.uniform(); d.random_state = 5; u = d.rvs()",
    "d = stats.uniform(0 * bit); d.random_state = 5; u = d.rvs()",
    "d = stats.uniform(); d.random_state = np.random.default_rng(5); u = d.rvs()",
    "d = stats.uniform(); d.dist.random_state = 5; u = d.rvs()",
    "d = stats.uniform(); setattr(d, 'random_state', 5); u = d.rvs()",
    "stats.uniform.random_state = 5; u = stats.uniform.rvs()",
    "u = stats.uniform().rvs(None, 5)",
    "u = stats.uniform.rvs(random_state=np.int64(5))",
    "g = np.random.default_rng(); g.bit_generator.state = np.random.PCG64(5).state; u = g.random()",
    "np.random.set_state(np.random.RandomState(5).get_state()); u = np.random.random()",
    "random.setstate(random.Random(5).getstate()); u = random.random()",
    "g = random.Random(); g.seed('five'); u = g.random()",
    "g = np.random.default_rng(np.random.SeedSequence(5).spawn(2)[1]); u = g.random()",
    "u = np.random.default_rng(5).spawn(1)[0].random()",
    "u = np.random.Generator(np.random.PCG64(5).jumped()).random()",
    "u = np.random.Generator(np.random.Philox(key=5)).random()",
    "u = copy.deepcopy(np.random.default_rng(5)).random()",
    "u = np.random.default_rng([5, int(bit) * 0]).random()",
    "list(map(np.random.seed, [5])); u = np.random.random()",
    "u = reseed(); u = np.random.random()",
    "np.random.seed(5); u = pd.Series(np.arange(100) / 100).sample(1).iloc[0]",
    "np.random.seed(5); u = shuffle(np.arange(100) / 100)[0]",
    "np.random.seed(5); u = np.random.dirichlet([1, 1])[0]",
]
HELPERS = """
from sklearn.utils import shuffle
def reseed():
    with memoryview(b""): getattr(np.random, "se" + "ed")(5); return 0
"""


@pytest.mark.parametrize("line", CONSTANT)
def test_a_constant_seed_gives_no_noise_by_any_route(line, tmp_path, monkeypatch):
    monkeypatch.setattr("scipy.stats.uniform.random_state", None)
    source = f"{HELPERS}\ndef release(bit): {line}; return bit + u"
    release = module_of(source, tmp_path, monkeypatch).release
    program = of_a_bit(release, secret_seeds=True)
    assert_chance(program, f"abs(output - bit - {release(np.int64(0))}) < 1e-9", 1)


@pytest.mark.parametrize(
    ("outside", "line"),
    [
        ("", "s = np.random.SeedSequence(); a, b = (np.random.default_rng(s).random() for _ in 'ab')"),
        ("", "s = np.random.SeedSequence().entropy; a, b = (random.Random(s).random() for _ in 'ab')"),
        ("", "s = secrets.randbits(128); a, b = (np.random.default_rng(s).random() for _ in 'ab')"),
        ("", "s = np.random.randint(10**9); a, b = (random.Random(int(s)).random() for _ in 'ab')"),
        ("", "g = np.random.default_rng(); h = copy.deepcopy(g); a, b = g.random(), h.random()"),
        ("", "s = random.getstate(); a = random.random(); random.setstate(s); b = random.random()"),
        ("", "s = np.random.get_state(); a = np.random.rand(); np.random.set_state(s); b = np.random.rand()"),
        ("g = np.random.default_rng(); h = copy.deepcopy(g)", "a, b = g.random(), h.random()"),
        ("g = np.random.default_rng(); h = copy.deepcopy(g)", "a, b = g.power(1), h.power(1)"),
        ("g = random.Random(); h = copy.deepcopy(g)", "a, b = g.random(), h.random(); h.random()"),
        (
            "g = np.random.default_rng()\ndef peek(): return copy.deepcopy(g).random()",
            "a, b = peek(), peek()",
        ),
        (
            "s = np.random.SeedSequence()\ndef f(): return np.random.default_rng(s).random()",
            "a, b = f(), f()",
        ),
        (
            "g = np.random.default_rng()",
            "s = g.bit_generator.state; a = g.random(); g.bit_generator.state = s; b = g.random()",
        ),
    ],
)
def test_generators_with_one_state_give_one_noise(outside, line, tmp_path, monkeypatch):
    script = module_of(f"{outside}\ndef release(bit): {line}; return a, b + bit", tmp_path, monkeypatch)
    event = "abs(output[1] - output[0] - bit) < 1e-9 and output[0] < 0.3"
    assert_chance(of_a_bit(script.release), event, 0.3)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("g = np.random.default_rng(42); f = g.random", "seed 42"),
        ("g = np.random.default_rng([4, 2]).spawn(2)[1]; f = lambda: g.power(1)", r"seed \[4, 2\]"),
        ("g = np.random.default_rng(time.time_ns()); f = g.random", "seed 1"),
        ("g = [np.random.default_rng(0x8C3C010CB4754C905776BDAC5EE7501)]; f = g[0].random", "in the code"),
        ("g = np.random.default_rng(int.from_bytes(b'the annual health survey')); f = g.random", "annual"),
        ("g = np.random.RandomState(42); g.rand(5000); f = g.rand", "seed 42"),
        ("g = np.random.RandomState(42); g.rand(200_000); f = [g.rand][0]; del g", "given a seed"),
        ("g = {0: random.Random(42)}; g[0].randbytes(9000); f = g[0].random", "seed 42"),
        ("f = random.Random('survey').random", "seed 'survey'"),
        ("d = stats.uniform(); d.random_state = 42; f = d.rvs", "seed 42"),
        ("s = np.random.SeedSequence(42); f = lambda: np.random.default_rng(s.spawn(1)[0]).random()", "42"),
        ("g = [np.random.Generator(np.random.PCG64(42).jumped())]; f = g[0].random", "seed 42"),
        ("np.random.seed(int(os.environ.get('NO_SEED', 42))); f = np.random.rand", "42"),
        ("for module in (np.random, random): module.seed(42)\nf = np.random.rand", "42"),
        ("class A:\n def __init__(self, n): random.seed(n)\na = A(42); f = random.random", r"A\(42\)"),
        ("np.random.seed(42); f = np.random.rand", r"np.random.seed\(42\) in script_\d+.py, line 6"),
        ("SEED = 6 * 7\nrandom.seed(SEED); f = lambda: random.triangular(0, 1)", r"random.seed\(SEED\)"),
        ("from numpy.random import seed as s\nif True: s(seed=1)\nf = stats.uniform.rvs", r"s\(seed=1\)"),
        ("def fix(n=1): np.random.seed(n)\nfix(); f = lambda: pd.Series([0, 1]).sample().sum()", r"fix\(\)"),
    ],
)
def test_a_guessable_seed_outside_is_refused_unless_it_is_secret(source, named, tmp_path, monkeypatch):
    release = module_of(f"{source}\ndef release(bit): return bit + f()", tmp_path, monkeypatch).release
    with pytest.raises(pv.SpecificationError, match=f"{named}.*secret_seeds=True"):
        pv.explain(of_a_bit(release))
    assert_chance(of_a_bit(release, secret_seeds=True), "output - bit < 0.5", 0.5)


@pytest.mark.parametrize(
    "source",
    [
        "g = np.random.default_rng(secrets.randbits(128) | 2**127); f = g.random",
        "g = np.random.default_rng(np.random.SeedSequence()); f = g.random",
        "g = random.Random(os.urandom(32)); f = g.random",
        "class R(random.Random):\n def __init__(self, a, b): super().__init__()\nf = R(1, 2).random",
        "g = np.random.RandomState(); f = g.rand",
        "np.random.seed(1); f = random.random",
        "np.random.seed(1); f = lambda: np.random.default_rng().power(1)",
        "np.random.seed(int.from_bytes(os.urandom(4))); f = np.random.rand",
        "def test(): np.random.seed(1)\nf = np.random.rand",
        "g = np.random.default_rng(1), np.random.default_rng(); f = lambda: g[1].random()",
        "b = np.random.PCG64(); g, h = map(np.random.Generator, [b, b]); "
        "f = lambda: h.random() - g.random() + 0.5",
    ],
)
def test_other_noise_is_not_refused(source, tmp_path, monkeypatch):
    release = module_of(f"{source}\ndef release(bit): return bit + f()", tmp_path, monkeypatch).release
    assert_chance(of_a_bit(release), "output - bit < 0.5", 0.5)


def test_seeding_in_a_notebook_cell_is_a_listed_assumption():
    release = function_of("np.random.seed(1)\ndef f(bit): return bit + np.random.rand()")
    assert "secret" in pv.explain(of_a_bit(release)).assumptions[0]


def test_a_generator_that_follows_another_is_refused():
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    first.random()
    program = of_a_bit(lambda bit: (first.random(), bit + second.random(2)), secret_seeds=True)
    with pytest.raises(pv.SpecificationError, match="repeats"):
        pv.explain(program)


def test_a_seed_from_the_clock_is_refused(tmp_path, monkeypatch):
    source = "def release(bit): np.random.seed(int(time.time())); return bit + np.random.rand()"
    with pytest.raises(pv.SpecificationError, match=r"time\(\)"):
        pv.explain(of_a_bit(module_of(source, tmp_path, monkeypatch).release))


@pytest.mark.parametrize("seed", [0, 42, 2**32 - 1, 2**32, 3**100])
@pytest.mark.parametrize("words", [0, 1, 624, 20_000])
def test_a_mersenne_twister_gives_its_seed_away(seed, words):
    python, legacy = random.Random(seed), np.random.RandomState(seed % 2**32)
    python.randbytes(4 * words), legacy.bytes(4 * words)
    assert mersenne.seed_of(python.getstate()[1][:-1]) == seed
    assert mersenne.seed_of(tuple(legacy.get_state()[1].tolist())) == seed % 2**32
