"""Release programs in many styles, each with one question and an answer derived without privana."""

import bisect
import dataclasses
import hashlib
import itertools
import json
import math
import random
import statistics
from collections import Counter, defaultdict, deque

import numpy as np
import pandas as pd
from scipy import integrate, special, stats

import privana as pv

CASES = []


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    program: pv.Program
    query: str
    subject: str
    truth: object
    """A function that gives the true answer."""
    width: float
    """The widest half-interval that is still of use."""


def case(function, priors, query, subject, width=0.025, given=None, **observed):
    program = pv.Program(dataset=priors, function=function)
    if given or observed:
        program = program.given(given, **observed)

    def register(truth):
        CASES.append(Case(function.__name__, program, query, subject, truth, width))

    return register


def information(joint):
    """Bits, from a dict of probabilities by (secret, output)."""
    secrets, outputs = defaultdict(float), defaultdict(float)
    for (secret, output), p in joint.items():
        secrets[secret] += p
        outputs[output] += p
    return sum(p * math.log2(p / secrets[s] / outputs[o]) for (s, o), p in joint.items() if p)


def enumerated(function, law, count, secret):
    """The joint law of a secret and a deterministic output, over every vector of like records."""
    joint = defaultdict(float)
    for values in itertools.product(law, repeat=count):
        joint[secret(values), function(np.array(values))] += math.prod(law[value] for value in values)
    return joint


def share(pairs):
    pairs = list(pairs)
    return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)


def pseudonym(birth_day):
    return hashlib.sha256(f"salt:{birth_day}".encode()).hexdigest()[:2]


@case(pseudonym, [pv.DiscreteUniform("birth_day", 1, 365)], "bayes_vulnerability", "birth_day")
def _():
    return len({pseudonym(day) for day in range(1, 366)}) / 365


def parity_check(bits):
    check = 0
    for bit in bits:
        check ^= bit
    return check


@case(parity_check, [pv.Bernoulli("bits", 0.1, num_elements=12)], "mutual_information", "bits[0]", 0.008)
def _():
    odd = (1 - 0.8**11) / 2
    return information(
        {(b, b ^ r): (0.1 if b else 0.9) * (odd if r else 1 - odd) for b in (0, 1) for r in (0, 1)}
    )


def second_price(bids):
    return sorted(bids)[-2]


@case(second_price, [pv.Uniform("bids", 0, 100, num_elements=5)], "expectation", "bids[0]", 1.8, output=70.0)
def _():
    return (85 + 70 + 3 * 35) / 5


def moving_average(usage):
    return np.convolve(usage, np.ones(3) / 3, mode="valid")


@case(moving_average, [pv.Normal("usage", 10, 2, num_elements=8)], "mutual_information", "usage[0]", 0.05)
def _():
    windows = np.array([np.roll([1, 1, 1, 0, 0, 0, 0, 0], i) for i in range(6)])
    return -math.log2(1 - (np.linalg.pinv(windows) @ windows)[0, 0]) / 2


class Thermostat:
    def __init__(self):
        self.window = deque(maxlen=2)

    def read(self, home):
        self.window.append(home)
        return "on" if sum(self.window) else "off"


def heating_log(home):
    device = Thermostat()
    return " ".join(device.read(hour) for hour in home)


@case(heating_log, [pv.Bernoulli("home", 0.4, num_elements=7)], "mutual_information", "home[3]")
def _():
    return information(enumerated(heating_log, {0: 0.6, 1: 0.4}, 7, lambda home: home[3]))


def exponential_mechanism(votes):
    scores = np.bincount(votes, minlength=3)
    return np.random.choice(["red", "green", "blue"], p=special.softmax(0.8 * scores))


@case(
    exponential_mechanism,
    [pv.Categorical("votes", [0.5, 0.3, 0.2], num_elements=6)],
    "probability",
    "votes[0] == 2",
    output="blue",
)
def _():
    return share(
        (
            votes[0] == 2,
            math.prod([0.5, 0.3, 0.2][v] for v in votes)
            * special.softmax(0.8 * np.bincount(votes, minlength=3))[2],
        )
        for votes in itertools.product(range(3), repeat=6)
    )


def random_rounding(cases):
    count = int(sum(cases))
    below = count - count % 3
    return below + 3 * (random.random() < (count - below) / 3)


@case(
    random_rounding, [pv.Bernoulli("cases", 0.05, num_elements=40)], "probability", "cases[7] == 1", output=6
)
def _():
    return share((k / 40, stats.binom.pmf(k, 40, 0.05) * (1 - abs(k - 6) / 3)) for k in range(4, 9))


def multiplicative_noise(income):
    return income * np.random.default_rng().lognormal(0, 0.3)


@case(multiplicative_noise, [pv.Exponential("income", 1 / 30)], "expectation", "income", 1.5, output=80.0)
def _():
    def weight(x):
        return math.exp(-x / 30) * stats.lognorm.pdf(80, 0.3, scale=x)

    return integrate.quad(lambda x: x * weight(x), 1, 600)[0] / integrate.quad(weight, 1, 600)[0]


def api_response(score):
    grade = "FDCBA"[bisect.bisect([40, 55, 70, 85], score)]
    return json.dumps({"grade": grade, "passed": grade != "F"})


@case(api_response, [pv.Normal("score", 62, 15)], "mutual_information", "score", 0.1)
def _():
    return stats.entropy(np.diff(stats.norm.cdf([-np.inf, 40, 55, 70, 85, np.inf], 62, 15)), base=2)


def compressed_length(letters):
    return sum(1 for _ in itertools.groupby(letters))


@case(
    compressed_length,
    [pv.Categorical("letters", [0.6, 0.3, 0.1], list("abc"), num_elements=7)],
    "mutual_information",
    "letters[0]",
    0.01,
)
def _():
    return information(enumerated(compressed_length, {"a": 0.6, "b": 0.3, "c": 0.1}, 7, lambda x: x[0]))


def binary_search_probes(key):
    low, high, probes = 0, 99, 0
    while True:
        middle = (low + high) // 2
        probes += 1
        if middle == key:
            return probes
        low, high = (middle + 1, high) if middle < key else (low, middle - 1)


@case(binary_search_probes, [pv.DiscreteUniform("key", 0, 99)], "guessing_entropy", "key", 0.5)
def _():
    return sum(size * (size + 1) / 2 for size in (1, 2, 4, 8, 16, 32, 37)) / 100


def mean_and_spread(heights):
    return {"mean": statistics.fmean(heights), "variance": statistics.pvariance(heights)}


@case(
    mean_and_spread,
    [pv.Normal("heights", 170, 10, num_elements=6)],
    "probability",
    "heights[0] > 185",
    output={"mean": 175.0, "variance": 144.0},
)
def _():
    # The deviations are uniform on a sphere in five dimensions, of radius 12 sqrt(6).
    return stats.beta.sf((1 + 10 / (12 * math.sqrt(5))) / 2, 2, 2)


def wage_gap(female, wage):
    staff = pd.DataFrame({"female": female, "wage": wage})
    return staff.query("female == 1")["wage"].mean() - staff.query("female == 0")["wage"].mean()


@case(
    wage_gap,
    [pv.Constant("female", [1, 1, 0, 0, 0, 0]), pv.Normal("wage", 20, 4, num_elements=6)],
    "expectation",
    "wage[0]",
    0.24,
    given="output > 4",
)
def _():
    spread = 4 * math.sqrt(1 / 2 + 1 / 4)
    return 20 + 8 / spread * stats.norm.pdf(4 / spread) / stats.norm.sf(4 / spread)


def bloom_filter(visited):
    bits = [False] * 4
    for site, went in enumerate(visited):
        if went:
            bits[site % 4] = bits[(3 * site + 1) // 2 % 4] = True
    return tuple(bits)


@case(
    bloom_filter, [pv.Bernoulli("visited", 0.15, num_elements=10)], "min_entropy_leakage", "visited[:2]", 0.03
)
def _():
    best = defaultdict(float)
    for (_, output), p in enumerated(bloom_filter, {0: 0.85, 1: 0.15}, 10, lambda x: x[:2]).items():
        best[output] = max(best[output], p)
    return math.log2(sum(best.values()) / 0.85**2)


def local_histogram(answer):
    report = np.zeros(4, dtype=int)
    report[answer] = 1
    return report ^ np.random.binomial(1, 0.25, size=4)


@case(local_histogram, [pv.DiscreteUniform("answer", 0, 3)], "epsilon", "answer")
def _():
    return 2 * math.log(3)


def visits_total(visits):
    return visits.sum()


@case(
    visits_total,
    [pv.Poisson("visits", pv.Exponential("rate", 0.5), num_elements=30)],
    "expectation",
    "rate",
    0.05,
    output=150,
)
def _():
    return 151 / 30.5


def swap_a_pair(zones):
    zones = list(zones)
    i, j = random.sample(range(len(zones)), 2)
    zones[i], zones[j] = zones[j], zones[i]
    return zones


@case(
    swap_a_pair,
    [pv.Categorical("zones", [0.7, 0.3], ["town", "farm"], num_elements=5)],
    "probability",
    "zones[0] == 'farm'",
    output=["farm", "town", "town", "farm", "town"],
)
def _():
    return 7 / 10  # three of the ten pairs would have brought the farm from another row


def commonest(symptoms):
    return Counter(symptoms).most_common(1)[0][0]


@case(
    commonest,
    [pv.Categorical("symptoms", [0.4, 0.35, 0.25], ["cough", "rash", "fever"], num_elements=6)],
    "bayes_vulnerability",
    "symptoms[0]",
)
def _():
    joint = enumerated(commonest, {"cough": 0.4, "rash": 0.35, "fever": 0.25}, 6, lambda x: x[0])
    return sum(
        max(p for (_, shown), p in joint.items() if shown == output) for output in ("cough", "rash", "fever")
    )


def floor_at_zero(debt):
    return max(0.0, debt + random.gauss(0, 1))


@case(floor_at_zero, [pv.Normal("debt", 1, 1)], "expectation", "debt", 0.06, output=0.0)
def _():
    z = -1 / math.sqrt(2)  # the point mass at 0 is the event that the noisy debt is negative
    return 1 - stats.norm.pdf(z) / stats.norm.cdf(z) / math.sqrt(2)


def distance_to_beacon(position):
    return round(math.hypot(position[0] - 1, position[1]))


@case(
    distance_to_beacon,
    [pv.Normal("position", 0, 1, num_elements=2)],
    "probability",
    "position[0] < -1",
    output=3,
)
def _():
    def ring(radius):
        return stats.ncx2.cdf(radius**2, 2, 1)

    def slice_at(x):
        outer, inner = (math.sqrt(max(radius**2 - (x - 1) ** 2, 0)) for radius in (3.5, 2.5))
        return stats.norm.pdf(x) * 2 * (stats.norm.cdf(outer) - stats.norm.cdf(inner))

    return integrate.quad(slice_at, -2.5, -1, points=[-1.5])[0] / (ring(3.5) - ring(2.5))


def repeated_queries(has_gene):
    rng = np.random.default_rng()
    return [has_gene + rng.laplace(0, 2) for _ in range(8)]


READINGS = [1.9, -0.4, 3.2, 0.7, 1.1, -2.5, 0.9, 4.0]


@case(repeated_queries, [pv.Bernoulli("has_gene", 0.1)], "probability", "has_gene == 1", output=READINGS)
def _():
    return share((bit, (0.1 if bit else 0.9) * stats.laplace.pdf(READINGS, bit, 2).prod()) for bit in (0, 1))


def market_share(sales):
    return sales[0] / sales.sum()


@case(market_share, [pv.Exponential("sales", 1, num_elements=4)], "expectation", "sales[0]", 0.06, output=0.6)
def _():
    return 0.6 * 4  # the total is Gamma(4), whatever the shares
