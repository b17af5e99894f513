"""Analysis neither changes the user's state nor depends on what its own trial runs did."""

import random
import threading

import numpy as np
import pytest
from scipy import stats

import privana as pv
from tests.lifting.scripts import assert_chance, module_of, of_a_bit

# Each spend() gives how often it has been called before.
COUNTERS = {
    "class": "class A: n = 0\ndef spend(): A.n += 1; return A.n - 1",
    "new class attribute": "class A: pass\ndef spend(): n = getattr(A, 'n', 0); A.n = n + 1; return n",
    "classmethod": "class A:\n n = 0\n @classmethod\n def f(cls): cls.n += 1; return cls.n - 1\nspend = A.f",
    "base class": "class A: n = 0\nclass B(A):\n def f(self): A.n += 1; return super().n - 1\nspend = B().f",
    "slot": "class A: __slots__ = ('n',)\na = A(); a.n = 0\ndef spend(): a.n += 1; return a.n - 1",
    "private slot": "class A:\n __slots__ = '__n'\n def __init__(self): self.__n = 0\n"
    " def __call__(self): self.__n += 1; return self.__n - 1\nspend = A()",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass A:\n log: list\na = A([])\n"
    "def spend(): a.log.append(1); return len(a.log) - 1",
    "frozen dataclass": "@dataclasses.dataclass(frozen=True)\nclass A:\n log: list\na = A([])\n"
    "def spend(): a.log.append(1); return len(a.log) - 1",
    "property": "class A:\n _n = -1\n @property\n def n(self): self._n += 1; return self._n\na = A()\n"
    "def spend(): return a.n",
    "namespace": "a = types.SimpleNamespace(n=0)\ndef spend(): a.n += 1; return a.n - 1",
    "global": "n = 0\ndef spend():\n global n\n n += 1; return n - 1",
    "new global": "def spend():\n global n\n n = n + 1 if 'n' in globals() else 0; return n",
    "inner global": "n = 0\ndef spend():\n def add():\n  global n\n  n += 1\n add(); return n - 1",
    "globals()": "log = []\ndef spend(): globals()['log'].append(1); return len(globals()['log']) - 1",
    "closure": "def make():\n n = -1\n def f():\n  nonlocal n\n  n += 1; return n\n return f\nspend = make()",
    "function attribute": "def spend(): spend.n += 1; return spend.n\nspend.n = -1",
    "new function attribute": "def spend(): spend.n = getattr(spend, 'n', -1) + 1; return spend.n",
    "default": "def spend(log=[]): log.append(1); return len(log) - 1",
    "partial": "spend = functools.partial(lambda log: log.append(1) or len(log) - 1, [])",
    "bound method": "spend = [2, 1, 0].pop",
    "set": "seen = set()\ndef spend(): seen.add(len(seen)); return len(seen) - 1",
    "Counter": "c = collections.Counter()\ndef spend(): c['a'] += 1; return c['a'] - 1",
    "defaultdict": "c = collections.defaultdict(list)\ndef spend(): c[0].append(1); return len(c[0]) - 1",
    "OrderedDict": "c = collections.OrderedDict(a=0, b=1)\n"
    "def spend(): k = next(iter(c)); c.move_to_end(k); return c[k]",
    "deque": "c = collections.deque([0, 1], 2)\ndef spend(): c.rotate(); return c[1]",
    "UserDict": "c = collections.UserDict(n=0)\ndef spend(): c['n'] += 1; return c['n'] - 1",
    "named tuple": "c = collections.namedtuple('C', 'log')([])\n"
    "def spend(): c.log.append(1); return len(c[0]) - 1",
    "bytearray": "c = bytearray(1)\ndef spend(): c[0] += 1; return c[0] - 1",
    "array": "c = np.zeros(3, int)\ndef spend(): c[0] += 1; return c[0] - 1",
    "view": "c = np.zeros((2, 3), int); row = c[1]\ndef spend(): row[2] += 1; return c[1, 2] - 1",
    "large array": "c = np.zeros(1_100_000, 'i1')\ndef spend(): c[-1] += 1; return c[-1] - 1",
    "object array": "c = np.empty(1, object); c[0] = []\ndef spend(): c[0].append(1); return len(c[0]) - 1",
    "frame": "c = pd.DataFrame({'e': [0.0]})\ndef spend(): c.loc[len(c)] = 1.0; return len(c) - 2",
    "series": "c = pd.Series({'e': 0})\ndef spend(): c['e'] += 1; return c['e'] - 1",
    "attrs": "c = pd.Series([1]); c.attrs['n'] = 0\ndef spend(): c.attrs['n'] += 1; return c.attrs['n'] - 1",
    "count": "c = itertools.count()\ndef spend(): return next(c)",
    "cycle": "spend = itertools.cycle([0, 1, 2]).__next__",
    "list iterator": "c = iter([0, 1, 2])\ndef spend(): return next(c, 3)",
    "queue": "c = queue.Queue()\ndef spend(): c.put(1); return c.qsize() - 1",
    "StringIO": "c = io.StringIO()\ndef spend(): c.write('x'); return len(c.getvalue()) - 1",
    "thread-local": "c = threading.local(); c.n = 0\ndef spend(): c.n += 1; return c.n - 1",
    "locked": "class A:\n def __init__(self): self.lock, self.n = threading.Lock(), 0\n"
    " def f(self):\n  with self.lock: self.n += 1\n  return self.n - 1\nspend = A().f",
    "singleton": "@functools.cache\ndef log(): return []\n"
    "def spend(): log().append(1); return len(log()) - 1",
    "filled singleton": "@functools.lru_cache(8)\ndef log(k): return [1]\nlog('a').clear(); log(2)\n"
    "def spend(): log('a').append(1); return len(log('a')) - 1",
    "cached spending": "log = []\n@functools.cache\ndef pay(k): log.append(k)\n"
    "def spend(): n = len(log); pay(n); assert len(log) > n; return n",
    "context manager": "log = []\n@contextlib.contextmanager\ndef paid(): yield len(log); log.append(1)\n"
    "def spend():\n with paid() as n: return n",
    "decorator": "def counted(f):\n @functools.wraps(f)\n def g(): g.n += 1; return f(g.n)"
    "\n g.n = -1; return g\n"
    "@counted\ndef spend(n): return n",
    "enum": "log = []\nclass E(enum.Enum):\n A = 1\n def f(self): log.append(self); return len(log) - 1\n"
    "def spend(): return E.A.f() + (log[-1] is not E.A)",
    "metaclass": "class M(type): pass\nclass A(metaclass=M): n = 0\ndef spend(): A.n += 1; return A.n - 1",
    "environment": "def spend():\n n = int(os.environ.get('SPENT', 0))\n"
    " os.environ['SPENT'] = str(n + 1); return n",
    "own module": "import sys\nn = 0\ndef spend(): m = sys.modules[__name__]; m.n += 1; return m.n - 1",
    "context variable": "import contextvars\nv = contextvars.ContextVar('v', default=0)\n"
    "def spend(): v.set(v.get() + 1); return v.get() - 1",
    "weak keys": "import weakref\nc = weakref.WeakKeyDictionary()\n"
    "def spend(): c[int] = c.get(int, -1) + 1; return c[int]",
    "semaphore": "c = threading.Semaphore(1)\ndef spend(): return int(not c.acquire(False))",
    "open file": "c = open(__file__, 'rb', 0)\ndef spend(): c.read(1); return c.tell() - 1",
    "cell of a frame": "c = pd.Series([[]])\ndef spend(): c[0].append(1); return len(c[0]) - 1",
    "nullable array": "c = pd.array([0])\ndef spend(): c[0] += 1; return c[0] - 1",
    "dict view": "c = {}; v = c.values()\ndef spend(): c[len(c)] = 1; return len(v) - 1",
    "memoryview": "c = bytearray(1); v = memoryview(c)\ndef spend(): v[0] += 1; return c[0] - 1",
    "many rows": "c = [{'n': 0} for _ in range(3000)]\ndef spend(): c[5]['n'] += 1; return c[5]['n'] - 1",
    "lock": "c = threading.Lock()\ndef spend(): return int(not c.acquire(False))",
    "decimal context": "import decimal\nc = decimal.Context(1)\ndef spend(): c.prec += 1; return c.prec - 2",
    "logger": "import logging\nc = logging.Logger('c')\n"
    "def spend(): c.setLevel(c.level + 1); return c.level - 1",
    "memory map": "import mmap\nc = mmap.mmap(-1, 1)\ndef spend(): c[0] += 1; return c[0] - 1",
    "C array": "import ctypes\nc = (ctypes.c_int * 2)()\ndef spend(): c[1] += 1; return c[1] - 1",
    "csv writer": "import csv\nb = io.StringIO(); c = csv.writer(b)\n"
    "def spend(): c.writerow('a'); return b.getvalue().count('a') - 1",
    "future": "from concurrent.futures import Future\nc = Future()\n"
    "def spend(): return int(c.done() or c.set_result(1) or 0)",
    "one of many rows": "c = [{'n': 0} for _ in range(300)]; row = c[5]\n"
    "def spend(): row['n'] += 1; return c[5]['n'] - 1",
    "attribute of a logger": "import logging\nc = logging.Logger('c')\n"
    "def spend(): c.n = getattr(c, 'n', -1) + 1; return c.n",
    "name of an index": "c = pd.Index([1], name=-1)\ndef spend(): c.name += 1; return c.name",
    "module": "import ledger\ndef spend(): ledger.n += 1; return ledger.read() - 1",
    "inner import": "def spend():\n import ledger\n from ledger import read\n"
    " ledger.n += 1; return read() - 1",
}


@pytest.mark.parametrize("kind", COUNTERS)
@pytest.mark.parametrize("body", ["bit if spend() == 0 else 7", "bit + spend() if bit else 0"])
def test_each_draw_is_the_next_call_and_nothing_is_spent(kind, body, tmp_path, monkeypatch):
    monkeypatch.setenv("SPENT", "0")
    module_of("n = 0\ndef read(): return n", tmp_path, monkeypatch, "ledger")
    script = module_of(f"{COUNTERS[kind]}\ndef release(bit): return {body}", tmp_path, monkeypatch)
    assert_chance(of_a_bit(script.release), "output == bit", 1)
    assert [script.spend(), script.spend()] == [0, 1]


def test_the_users_objects_are_not_changed_even_for_a_moment():
    log = []

    def release(bit):
        log.append(bit)
        if len(log) > 1 or id(log) == address:
            raise AssertionError
        return bit

    address = id(log)
    assert_chance(of_a_bit(release), "output == bit", 1)
    assert log == []


@pytest.mark.parametrize(
    "source",
    [
        "r = {}\ndef release(bit): r['b'] = int(bit); return r",
        "r = {'b': 0}\ndef release(bit):\n if bit: r['b'] = 1\n return r",
        "r = []\ndef release(bit): r.extend([1] * bit); return r",
        "r = np.zeros(2)\ndef release(bit): r[0] = bit; return r",
        "r = pd.DataFrame({'b': [0]})\ndef release(bit): r.loc[0, 'b'] = bit; return r",
        "r = set()\ndef release(bit): r.add(int(bit)); return [r, None]",
        "class R: pass\nr = R()\ndef release(bit): r.b = int(bit); return r",
    ],
)
def test_a_result_that_is_kept_outside_is_not_wiped(source, tmp_path, monkeypatch):
    program = of_a_bit(module_of(source, tmp_path, monkeypatch).release)
    assert pv.mutual_information(program, "bit").value == pytest.approx(1)


def test_results_are_of_the_users_own_classes_and_sentinels(tmp_path, monkeypatch):
    source = """
        class Mark:
            def __init__(self, name): self.name = name
        HIDDEN, BLANK = Mark("hidden"), object()
        @dataclasses.dataclass
        class Row:
            n: int
            made = 0
        def release(bit):
            Row.made += 1
            return [HIDDEN, BLANK] if bit else Row(1)
    """
    script = module_of(source, tmp_path, monkeypatch)
    program = of_a_bit(script.release)
    assert_chance(program, lambda output: output == script.Row(1), 0.5)
    assert_chance(program, lambda output: output == [script.HIDDEN, script.BLANK], 0.5)


@pytest.mark.parametrize(
    "source",
    [
        "@functools.cache\ndef coin(): return np.random.random() < 0.75",
        "@functools.lru_cache(4)\ndef coin(): return secrets.randbelow(4) < 3",
        "from numpy.random import default_rng\n"
        "coin = functools.cache(lambda: default_rng().uniform() < 0.75)",
        "class A:\n @functools.cache\n def coin(self): return random.random() < 0.75\ncoin = A().coin",
        "rng = np.random.default_rng()\nflip = functools.cache(lambda rng: rng.uniform() < 0.75)\n"
        "def coin(): return flip(rng)",
    ],
)
def test_remembered_noise_is_secret_and_stays_remembered(source, tmp_path, monkeypatch):
    source += "\ndef release(bit): return bit if coin() and coin() else 1 - bit"
    script = module_of(source, tmp_path, monkeypatch)
    cache = getattr(script, "flip", script.coin)
    assert_chance(of_a_bit(script.release), "output == bit", 0.75)
    assert cache.cache_info().currsize == 0
    script.release(1)
    before = cache.cache_info()
    pv.explain(of_a_bit(script.release))
    assert cache.cache_info() == before and before.currsize == 1


def test_what_is_slow_to_load_is_loaded_once(tmp_path, monkeypatch, capsys):
    source = """
        @functools.cache
        def table():
            print("loaded"); return pd.Series([3, 4])
        def release(bit):
            with memoryview(b""): return table()[bit] + random.random()
    """
    script = module_of(source, tmp_path, monkeypatch)
    assert_chance(of_a_bit(script.release), "output > 4", 0.5)
    assert capsys.readouterr().out.count("loaded") <= 2
    script.table(), capsys.readouterr()
    assert_chance(of_a_bit(script.release), "output > 4", 0.5)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("c = (n for n in range(9))\ndef spend(): return next(c)", "iterator"),
        ("c = map(int, '012')\ndef spend():\n try: return next(c)\n except Exception: return 9", "iterator"),
        (
            "p = pathlib.Path('spent'); p.write_text('0')\n"
            "def spend(): n = int(p.read_text()); p.write_text(str(n + 1)); return n",
            "file",
        ),
        ("def spend():\n n = int(os.path.exists('spent')); open('spent', 'w').close(); return n", "file"),
        (
            "import sqlite3\ndb = sqlite3.connect('db'); db.execute('create table t (n)')\n"
            "def spend(): return db.execute('insert into t values (1)').lastrowid - 1",
            "database",
        ),
        (
            "import joblib\nc = joblib.Memory('cache', verbose=0).cache(lambda: random.random())\n"
            "def spend(): n = c.check_call_in_cache(); c(); return int(n)",
            "remembered on disk",
        ),
        ("c = queue.SimpleQueue()\ndef spend(): c.put(1); return c.qsize() - 1", "SimpleQueue"),
        (
            "import hashlib\nc = hashlib.shake_128()\n"
            "def spend(): c.update(b'a'); return int(c.digest(4) != hashlib.shake_128(b'a').digest(4))",
            "cannot be put back",
        ),
        (
            "import zlib\nc = zlib.compressobj()\ndef spend(): return int(not c.compress(b'a'))",
            "cannot be put back",
        ),
        (
            "from xml.etree import ElementTree as E\nc = E.Element('a')\n"
            "def spend(): E.SubElement(c, 'b'); return len(c) - 1",
            "Element",
        ),
        ("c = open('f', 'w+')\ndef spend(): c.write('a'); n = c.tell() - 1; c.close(); return n", "file"),
        ("def spend():\n n = int(os.path.isdir('d')); os.makedirs('d', exist_ok=True); return n", "makes"),
    ],
)
def test_state_that_cannot_be_copied_is_refused_untouched(source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = module_of(f"{source}\ndef release(bit): return bit + spend()", tmp_path, monkeypatch)
    with pytest.raises(pv.SpecificationError, match=cause):
        pv.explain(of_a_bit(script.release))
    assert script.spend() == 0


def test_a_function_may_read_one_file_and_write_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shift").write_text("2")
    source = """
        def release(bit):
            pathlib.Path("out").write_text(str(bit + int(pathlib.Path("shift").read_text())))
            return int(pathlib.Path("out").read_text())
    """
    assert_chance(of_a_bit(module_of(source, tmp_path, monkeypatch).release), "output == bit + 2", 1)


OWN = np.random.default_rng()


def boxed(noise):
    def release(bit):
        with memoryview(b""):
            return bit + noise()

    return release


@pytest.mark.parametrize(
    ("draw", "function"),
    [
        (OWN.random, lambda bit: bit + OWN.random()),
        (OWN.random, boxed(lambda: OWN.random())),
        (np.random.random, lambda bit: bit + np.random.random()),
        (np.random.random, lambda bit: bit + stats.uniform.rvs()),
        (np.random.random, boxed(lambda: np.random.random())),
        (random.random, boxed(random.random)),
    ],
)
def test_another_threads_noise_is_neither_seeded_nor_repeated(draw, function):
    def rewind():
        np.random.seed(3), random.seed(3)
        OWN.bit_generator.state = np.random.PCG64(2**100).state

    drawn, done = [], threading.Event()

    def produce():
        while not done.wait(1e-4):
            drawn.append(draw())

    rewind()
    thread = threading.Thread(target=produce)
    thread.start()
    try:
        assert_chance(of_a_bit(function), "output > 1.5", 0.25)
    finally:
        done.set()
        thread.join()
    drawn.append(draw())
    rewind()
    assert drawn == [draw() for _ in drawn]


def test_a_constant_argument_may_be_a_generator():
    def release(bit, rng):
        with memoryview(b""):
            return bit + rng.random()

    program = pv.Program(dataset=[pv.Bernoulli("bit", 0.5), pv.Constant("rng", OWN)], function=release)
    assert_chance(program, "output > 1.5", 0.25)


def test_a_lookup_in_a_long_table_is_traced_for_the_rows_that_it_can_reach():
    rows = [{"band": i // 2} for i in range(100_000)]
    program = of_a_bit(lambda bit: rows[bit + 1]["band"])
    assert pv.explain(program).traced
    assert_chance(program, "output == bit", 1)
