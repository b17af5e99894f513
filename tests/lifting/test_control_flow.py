"""Programs as people write them are traced, and those that cannot be fall back with a reason."""

import copy
import dataclasses
import enum
import functools
import itertools
from collections import Counter, defaultdict, namedtuple

import numpy as np
import pytest
from scipy import stats

from tests.lifting.agreement import assert_agrees, lifted

TRACED = []
Row = namedtuple("Row", "town age")
PRICES = {"york": 3, "bath": 5, "ely": 8}
LOG = []


def traced(function):
    TRACED.append(function)
    return function


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


class Ledger:
    def __init__(self, cap):
        self.cap, self.total, self.refused = cap, 0, []

    def add(self, amount):
        if self.total + amount > self.cap:
            self.refused.append(amount)
            return False
        self.total += amount
        return True

    @property
    def full(self):
        return self.total == self.cap


@dataclasses.dataclass
class Person:
    town: str
    age: int


def band(value, width=3):
    if value < 0:
        return "negative"
    return value // width


@traced
def elif_chain_in_a_loop(ints):
    score = 0
    for value in ints:
        if value > 4:
            score += 2
        elif value < 0:
            score -= value
        elif value == 1:
            continue
        else:
            score *= 2
        score += 1
    return score


@traced
def guarded_division(ints, k):
    return [int(v) / int(k) if k else 0 for v in ints], k and 6 // int(k), k or "zero"


@traced
def chained_and_negated(n, k, x):
    return 0 <= k < n <= x, not (n and k), n > 1 and k > 1 or x < 2


@traced
def break_and_else(ints):
    seen = []
    for i, value in enumerate(ints):
        if value > 4:
            found = i
            break
        if value < 0:
            continue
        seen.append(value)
    else:
        found = None
    return seen, found, len(seen)


@traced
def nested_early_return(ints, counts):
    for i in range(3):
        for j in range(3):
            if ints[i] == counts[j]:
                return i, j
            if counts[j] > 2:
                break
    return "none"


@traced
def append_in_every_branch(ints):
    out = []
    for value in ints:
        if value < 0:
            out.append("low")
        elif value < 3:
            out.append(value)
        else:
            out.append(None)
    return out, out[2]


@traced
def tallies(towns, ints):
    seen, sums, fixed = {}, defaultdict(int), dict.fromkeys(PRICES, 0)
    for town, value in zip(towns, ints):
        seen[town] = seen.get(town, 0) + 1
        sums[town, value > 0] += value
        fixed[town] += PRICES[town]
    return seen, dict(sums), fixed, max(fixed, key=fixed.get), sorted(seen.items()), len(seen)


@traced
def tally_with_a_test(towns):
    seen = {}
    for town in towns:
        if town in seen:
            seen[town] += 1
        else:
            seen[town] = 1
    for town, count in seen.items():
        if count < 2:
            seen[town] = None
    return seen


@traced
def counters(towns, counts):
    by_town, pairs = Counter(towns), Counter(zip(towns, counts))
    return dict(by_town), by_town["ely"], min(pairs.values()), {t: c for t, c in by_town.items() if c > 1}


@traced
def grouped_lists(towns, reals):
    groups, others = defaultdict(list), {}
    for town, value in zip(towns, reals):
        groups[town].append(value)
        others.setdefault(town, []).append(1)
    return {town: sum(values) / len(values) for town, values in groups.items()}, others


@traced
def writes_to_arrays(ints, counts, bits):
    table, totals, copied = np.zeros((2, 5), dtype=int), np.zeros(5), ints.copy()
    row = table[1]
    for bit, count in zip(bits, counts):
        table[bit][count] += 1
        if count > 1:
            totals[0] += 0.5
    copied[copied < 0] = 0
    copied[bits == 1] *= 2
    np.add.at(totals, counts, ints)
    table[bits[0], counts[0]] = 9
    return table, row, totals, copied


@traced
def overwrites_its_input(ints):
    tail = ints[3:]
    tail += 1
    ints[0] = ints[5]
    ints.sort()
    return ints, tail


@traced
def writes_to_lists(counts, n):
    bins, pair = [0] * 5, [n, counts[0]]
    for count in counts:
        bins[count] += 1
    if pair[0] > pair[1]:
        pair[0], pair[1] = pair[1], pair[0]
    first, *rest = bins
    return first, rest, pair, bins[:n]


@traced
def helpers_and_closures(ints, k):
    calls = 0

    def shifted(value, *, by=1):
        nonlocal calls
        if value > 0:
            calls += 1
        return value + k * by

    return [band(shifted(v)) for v in ints], functools.partial(band, width=2)(ints[0]), calls


@traced
def methods(counts):
    ledger = Ledger(6)
    return [ledger.add(count) for count in counts], ledger.total, ledger.refused, ledger.full


@traced
def records(towns, counts):
    rows = [Row(town, age) for town, age in zip(towns, counts) if age > 0]
    people = [Person(town, age) for town, age in zip(towns, counts)]
    dicts = [{"town": p.town, "age": p.age // 2} for p in people if p.town != "ely"]
    return sorted(rows, key=lambda row: -row.age), dicts, rows[0].town if rows else None


@traced
def best_so_far(reals, towns):
    best = where = None
    for value, town in zip(reals, towns):
        if value > 0 and (best is None or value > best):
            best, where = value, town
    return best, where, isinstance(where, str)


@traced
def bounded_while(n, ints):
    i = total = 0
    while i < n:
        total += ints[i]
        i += 1
    j = 0
    while j < len(ints) and ints[j] > 0:
        j += 1
    return total, j, sum(i * i for i in range(n))


@traced
def generators(ints, towns):
    def positives():
        for value in ints:
            if value > 0:
                yield value

    pairs = sum(a == b for a, b in itertools.combinations(towns, 2))
    return list(enumerate(positives())), next((v for v in ints if v < 0), None), pairs


@traced
def digits_and_patterns(n, k, town):
    match town:
        case "york" | "bath" if n > 2:
            level = Level.HIGH
        case _:
            level = Level.LOW
    return sum(int(digit) for digit in str(abs(37 * k))), level, level.value, (m := n + 1) * m


@traced
def seen_before(counts):
    seen, repeats = set(), 0
    for count in counts:
        if count in seen:
            repeats += 1
        seen.add(count)
    return repeats, len(seen)


@traced
def copies_and_checks(ints, bits):
    if ints.max() > 100:
        raise ValueError("out of range")
    table = {"values": list(ints)}
    other = copy.deepcopy(table)
    other["values"][0] = 0
    chosen = table["values"] if bits[0] else other["values"][:2]
    with np.errstate(all="ignore"):
        return table, chosen + [1], functools.reduce(lambda a, b: a * 2 + b, bits)


@traced
def suppression(towns, bits, reals, counts):
    sizes = dict.fromkeys(PRICES, 0)
    for town in towns:
        sizes[town] += 1
    for town in list(sizes):
        if sizes[town] < 2:
            del sizes[town]
    tail = towns[2:]
    towns[bits == 1] = "*"
    scattered = np.zeros(6)
    scattered[counts] = reals
    return sizes, sizes.pop("ely", None), tail, scattered


@pytest.mark.parametrize("function", TRACED)
def test_traced_program_equals_the_real_one(function):
    assert_agrees(function)


def collatz(n):
    steps, n = 0, int(n) + 1
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


def logs_outside(n):
    LOG.append(1)
    return n


def aliased_after_a_branch(n):
    a, b = [0], [0]
    chosen = a if n > 2 else b
    chosen[0] = 1
    return a, b


def order_of_arrival(towns):
    return list(Counter(towns))


def first_of_the_commonest(towns):
    return Counter(towns).most_common(1)[0][1]


def catches(k):
    try:
        return 6 / int(k)
    except ZeroDivisionError:
        return -1


def big_integers(counts):
    number = 1
    for count in counts:
        number = number * 10**6 + int(count)
    return number % 97


@pytest.mark.parametrize(
    "function, reason",
    [
        (collatz, "no static bound|64 bits"),
        (factorial, "calls itself"),
        (logs_outside, "outside the function"),
        (aliased_after_a_branch, "random branch chose it"),
        (order_of_arrival, "random order"),
        (first_of_the_commonest, "most_common"),
        (catches, "may be caught"),
        (big_integers, "64 bits"),
    ],
)
def test_fallback_is_right_and_gives_the_line(function, reason):
    note, *_ = assert_agrees(function, traced=False).black_boxes
    assert any(words in note.reason for words in reason.split("|"))
    assert note.where.startswith("test_control_flow.py")


def test_one_library_call_is_a_black_box_on_its_own():
    (note,) = assert_agrees(lambda reals: stats.trim_mean(reals, 0.2) * 2, traced=False).black_boxes
    assert note.what == "the call of trim_mean" and not note.noisy


def test_one_helper_is_a_black_box_on_its_own_and_only_where_it_is_reached():
    def release(k, ints):
        return ints.sum() + (collatz(k) if k >= 0 else 0)  # collatz never ends below 0

    (note,) = assert_agrees(release, traced=False).black_boxes
    assert note.what == "the call of collatz"


def test_a_helper_that_changes_its_argument_is_not_cut_out():
    def scrub(values):
        values[0] = collatz(values[1] % 3)
        np.putmask(values, values > 4, 0)
        return 1

    def release(ints):
        return scrub(ints) + ints.sum()

    (note,) = assert_agrees(release, traced=False).black_boxes
    assert note.what == "all of release"


def test_without_source_the_operators_are_traced():
    space = {"np": np}
    exec("def f(ints): return int(max(ints) + len(ints[ints > 0])) + np.where(ints, 1, 2)", space)
    exec("def g(n): return 1 if n > 2 else 0", space)
    assert_agrees(space["f"])
    assert "source" in assert_agrees(space["g"], traced=False).black_boxes[0].reason


def test_lambdas_on_one_line_are_told_apart():
    for function in (lambda n: 1 if n > 2 else 0, lambda n: 1 if n < 2 else 0):
        assert_agrees(function)


def test_tracing_leaves_no_stand_in_in_outside_objects():
    kept = []

    def release(n):
        kept.append(n)
        return n

    lifted(release)
    assert kept == []
