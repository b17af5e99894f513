"""The discrete engine on lifted programs, against closed forms."""

import itertools
import json
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import privana as pv
from privana.budget import Budget
from privana.engines import elimination
from privana.engines.request import Request
from privana.errors import Declined
from privana.lifting.model import analyse
from privana.values.canonical import canonical

BUDGET = Budget(allowed=20.0)


def program(function, *priors):
    return pv.Program(dataset=list(priors), function=function)


def bits(count, p=0.2, name="x"):
    return pv.Bernoulli(name, p, num_elements=count)


def ask(task, source, expression, *arguments, budget=BUDGET):
    def work(model):
        request = Request(tuple(canonical(model.express(expression))), model.conditions)
        return task(request, *arguments, budget)

    return analyse(source, work)


def log_evidence(source):
    return ask(elimination.Elimination().log_evidence, source, "0").log


def mean(source, quantity, **options):
    return ask(elimination.mean, source, quantity, **options).value


def draws(source, expression, count=4000):
    return ask(elimination.sample, source, expression, count, np.random.default_rng(0)).values


def exactly(value):
    return pytest.approx(value, rel=1e-10, abs=0)


def total(x):
    return x.sum()


def counted(x):
    count = 0
    for value in x:
        if value == 1:
            count += 1
    return count


class TestCounts:
    @pytest.mark.parametrize("seen", [41_073, 60_000, 0])
    def test_like_records_far_out_in_a_tail(self, seen):
        table = ask(elimination.joint, program(total, bits(200_000)).given(output=seen), "x[0]")
        assert table.values[0] @ table.probability == exactly(seen / 200_000)
        assert log_evidence(program(total, bits(200_000)).given(output=seen)) == exactly(
            stats.binom.logpmf(seen, 200_000, 0.2)
        )

    def test_a_rare_event_keeps_its_relative_accuracy(self):
        source = program(total, bits(200_000))
        truth = stats.binom.sf(43_000, 200_000, 0.2)
        assert truth < 1e-60
        assert mean(source, "output > 43_000") == exactly(truth)
        assert ask(elimination.joint, source, "output > 43_000").probability[1] == exactly(truth)

    def test_uniqueness_among_a_million(self):
        n = 1_000_000
        source = program(lambda zips: (zips == 50).sum(), pv.DiscreteUniform("zips", 1, n, n))
        assert mean(source, "output == 0") == exactly(math.exp(n * math.log1p(-1 / n)))

    @pytest.mark.parametrize("function", [total, counted])
    def test_unlike_records(self, function):
        p = np.random.default_rng(0).uniform(0.05, 0.4, 700)
        others = np.ones(1)
        for chance in p[1:]:
            others = np.convolve(others, [1 - chance, chance])
        odds = p[0] * others[249] / ((1 - p[0]) * others[250])
        (tables,) = ask(elimination.marginals, program(function, bits(700, p)).given(output=250), "x")
        assert tables[0].probability[1] == exactly(odds / (1 + odds))
        assert sum(table.probability[1] for table in tables) == exactly(250)

    def test_an_unrolled_loop_treats_like_records_once(self):
        (tables,) = ask(elimination.marginals, program(counted, bits(300)).given(output=90), "x")
        assert len({id(table) for table in tables}) == 1
        assert tables[0].probability[1] == exactly(0.3)

    def test_a_sum_of_many_values(self):
        source = program(lambda ages: ages.mean(), pv.DiscreteUniform("ages", 0, 100, 200)).given(output=56.5)
        assert mean(source, "ages[0]") == exactly(56.5)
        (tables,) = ask(elimination.marginals, source, "ages")
        assert tables[7].values[0] @ tables[7].probability == exactly(56.5)
        (ages,) = draws(source, "ages", 1000)
        assert (ages.sum(1) == 11_300).all()
        observed = np.bincount(ages.ravel(), minlength=101)
        assert stats.chisquare(observed, tables[7].probability * ages.size).pvalue > 1e-4

    def test_a_histogram(self):
        source = program(lambda x: np.bincount(x, minlength=12), pv.DiscreteUniform("x", 0, 11, 6000))
        seen = [700, 300] + [500] * 10
        table = ask(elimination.joint, source.given(output=seen), "x[0]")
        assert table.probability == exactly(np.array(seen) / 6000)
        assert log_evidence(source.given(output=seen)) == exactly(
            stats.multinomial.logpmf(seen, 6000, [1 / 12] * 12)
        )

    def test_records_compared_with_one_of_them(self):
        p = np.array([0.7, 0.299, 0.001])
        source = program(lambda x: (x == x[0]).sum(), pv.Categorical("x", p, num_elements=1000))
        assert mean(source, "output == 1") == exactly(p @ (1 - p) ** 999)

    def test_a_discrete_hyper_parameter(self):
        rates, prior = np.array([0.1, 0.2, 0.3]), np.array([0.2, 0.5, 0.3])
        source = program(total, bits(5000, pv.Categorical("rate", prior, labels=rates))).given(output=1240)
        posterior = prior * stats.binom.pmf(1240, 5000, rates)
        assert mean(source, "rate") == exactly(rates @ posterior / posterior.sum())

    def test_a_beta_rate(self):
        source = program(lambda x: x[1:].sum(), bits(400, pv.Beta("rate", 0.5, 18))).given(output=190)
        assert mean(source, "x[0]") == exactly(190.5 / 417.5)
        assert mean(source, "rate") == exactly(190.5 / 417.5)

    def test_rows_of_a_population(self):
        frame = pd.DataFrame({"zip": np.arange(20_000) % 5000, "sex": np.arange(20_000) % 3})
        rows = pv.Records("rows", frame, num_elements=50_000)
        source = program(lambda rows: ((rows["zip"].values == 7) & (rows["sex"].values == 1)).sum(), rows)
        share = ((frame["zip"] == 7) & (frame["sex"] == 1)).mean()
        assert mean(source, "output == 1") == exactly(stats.binom.pmf(1, 50_000, share))

    def test_a_sample_without_replacement(self):
        source = program(lambda x: np.random.choice(x, 10, replace=False).sum(), bits(40)).given(output=6)
        table = ask(elimination.joint, source, "x[0]")
        assert table.probability[1] == exactly(0.25 * 0.6 + 0.75 * 0.2)
        assert log_evidence(source) == exactly(stats.binom.logpmf(6, 10, 0.2))
        assert (draws(source, "output", 200)[0] == 6).all()

    def test_a_median_and_a_maximum_of_many_levels(self):
        x = pv.DiscreteUniform("x", 1, 1000, 51)
        at_most = stats.binom.sf(25, 51, [0.6, 0.599])
        assert mean(program(lambda x: np.median(x), x), "output == 600") == exactly(at_most[0] - at_most[1])
        assert mean(program(lambda x: x.max(), x), "output == 990") == exactly(0.99**51 - 0.989**51)


class TestWideHistograms:
    """Too many tallies to list. The truth is a coefficient of a product of generating functions."""

    P = np.array([0.3, 0.2, 0.15, 0.1, 0.1, 0.08, 0.05, 0.02])
    X = pv.Categorical("x", P, num_elements=120)

    def evidence(self, likelihoods):
        product = np.ones(1)
        for p, likelihood in zip(self.P, likelihoods):
            product = np.convolve(product, stats.poisson.pmf(np.arange(121), 120 * p) * likelihood)
        return product[120] / stats.poisson.pmf(120, 120)

    def check(self, source, likelihoods):
        evidence = self.evidence(likelihoods)
        first = self.evidence([likelihoods[0] * np.arange(121), *likelihoods[1:]]) / evidence / 120
        table = ask(elimination.joint, source, "x[0] == 0")
        assert (table.probability[1], log_evidence(source)) == exactly((first, math.log(evidence)))
        assert ask(elimination.marginals, source, "x")[0][5].probability[0] == exactly(first)
        counts = (draws(source, "x", 500)[0] == 0).sum(1)
        assert (likelihoods[0][counts] > 0).all()
        assert abs(counts.mean() - 120 * first) < 4 * counts.std() / math.sqrt(500)

    def test_noisy_cells(self):
        seen = np.array([45.2, 20.1, 11.0, 14.5, 9.9, 12.3, 4.4, -1.0])
        source = program(lambda x: np.bincount(x, minlength=8) + np.random.laplace(0, 2, 8), self.X)
        self.check(source.given(output=seen), stats.laplace.pdf(seen[:, None], np.arange(121), 2))

    def test_rounded_cells(self):
        seen = np.array([45, 20, 10, 15, 10, 15, 5, 0])
        source = program(lambda x: (np.bincount(x, minlength=8) + 2) // 5 * 5, self.X)
        self.check(source.given(output=seen), abs(seen[:, None] - np.arange(121)) <= 2)

    def test_the_smallest_cell(self):
        source = program(lambda x: np.bincount(x, minlength=8).min(), self.X)
        self.check(source.given("output >= 4"), [np.arange(121) >= 4] * 8)
        assert mean(source, "output >= 4") == exactly(self.evidence([np.arange(121) >= 4] * 8))


class TestCutSupports:
    def test_the_cut_follows_the_observation(self):
        source = program(lambda x, y: x + y, pv.Poisson("x", 2), pv.Poisson("y", 6)).given(output=300)
        table = ask(elimination.joint, source, "x")
        assert table.probability == pytest.approx(stats.binom.pmf(table.values[0], 300, 0.25), abs=1e-12)
        assert log_evidence(source) == exactly(stats.poisson.logpmf(300, 8))

    def test_noise_does_not_hide_that_the_cut_was_too_early(self):
        source = program(lambda x: x + np.random.normal(0, 1), pv.Poisson("x", 3)).given(output=90.0)
        k = np.arange(200)
        weights = special.softmax(stats.poisson.logpmf(k, 3) + stats.norm.logpdf(90 - k))
        assert mean(source, "x") == exactly(k @ weights)

    def test_only_a_cut_table_says_so(self):
        assert ask(elimination.joint, program(lambda x: x, pv.Geometric("x", 0.3)), "x").truncated
        assert not ask(elimination.joint, program(total, bits(100)), "output").truncated

    def test_an_infinite_mean_is_not_given_a_value(self):
        with pytest.raises(Declined):
            mean(program(lambda x: 2.0**x, pv.Geometric("x", 0.5)), "output")


class TestContinuous:
    def test_a_count_with_laplace_noise(self):
        source = program(lambda x: (x.sum() + np.random.laplace(0, 2)) / 100, bits(100)).given(output=0.293)
        k = np.arange(101)
        weights = stats.binom.pmf(k, 100, 0.2) * stats.laplace.pdf(0.293, k / 100, 0.02)
        table = ask(elimination.joint, source, "x[0]")
        assert table.probability[1] == exactly(k @ weights / weights.sum() / 100)
        assert log_evidence(source) == exactly(math.log(weights.sum()))
        assert draws(source, "output", 50)[0] == exactly(0.293)

    def test_a_noisy_histogram(self):
        p, seen = np.array([0.5, 0.3, 0.2]), np.array([20.5, 21.2, 7.7])
        x = pv.Categorical("x", p, num_elements=50)
        source = program(lambda x: np.bincount(x, minlength=3) + np.random.laplace(0, 2, 3), x)
        tallies = np.array([(a, b, 50 - a - b) for a in range(51) for b in range(51 - a)])
        weights = stats.multinomial.pmf(tallies, 50, p) * stats.laplace.pdf(seen, tallies, 2).prod(1)
        assert mean(source.given(output=seen), "x[0] == 1") == exactly(
            tallies[:, 1] @ weights / weights.sum() / 50
        )

    def test_rounded_noise(self):
        source = program(lambda x: 5 * round((x.sum() + np.random.normal(0, 3)) / 5), bits(30)).given(
            output=15
        )
        k = np.arange(31)
        weights = stats.binom.pmf(k, 30, 0.2) * (stats.norm.cdf(17.5, k, 3) - stats.norm.cdf(12.5, k, 3))
        assert mean(source, "x[0]") == exactly(k @ weights / weights.sum() / 30)

    def test_a_point_mass_outweighs_a_density(self):
        source = program(lambda b, u: 0.5 if b else u, pv.Bernoulli("b", 1e-6), pv.Uniform("u", 0, 1))
        assert mean(source.given(output=0.5), "b") == 1
        assert mean(source.given(output=0.4), "b") == 0

    def test_a_clamped_release(self):
        source = program(lambda b: max(b + np.random.laplace(0, 1), 0), pv.Bernoulli("b", 0.5))
        assert mean(source.given(output=0), "b") == exactly(1 / (1 + math.e))
        assert mean(source.given(output=3.0), "b") == exactly(math.e / (1 + math.e))

    def test_densities_are_compared_on_the_scale_of_the_release(self):
        source = program(lambda b, u: (1 + 3 * b) * u, pv.Bernoulli("b", 0.5), pv.Uniform("u", 0, 1))
        assert mean(source.given(output=0.6), "b") == exactly(0.2)

    def test_an_observed_maximum(self):
        source = program(lambda x: x.max(), pv.Uniform("x", 0, 10, 20)).given(output=9.0)
        assert mean(source, "x[0]") == exactly(9 / 20 + 4.5 * 19 / 20)
        (x,) = draws(source, "x", 500)
        assert (x.max(1) == 9).all()
        assert stats.kstest(x[x < 9] / 9, "uniform").pvalue > 1e-4

    def test_each_record_against_the_maximum_is_not_mistaken_for_like_records(self):
        source = program(lambda x, y: (y > x.max()).sum(), pv.Uniform("x", 0, 2, 6), bits(6, 0.5, "y"))
        with pytest.raises(Declined):
            mean(source, "output")

    def test_draws_lie_within_their_intervals_and_the_rest_keep_their_prior(self):
        source = program(lambda x, y: (x > 8).sum(), pv.Normal("x", 0, 1, 10), pv.Normal("y", 5, 2)).given(
            output=3
        )
        x, y = draws(source, ["x", "y"])
        assert ((x > 8).sum(1) == 3).all()
        assert stats.kstest(x[x > 8], stats.truncnorm(8, np.inf).cdf).pvalue > 1e-4
        assert stats.kstest(y, stats.norm(5, 2).cdf).pvalue > 1e-4
        assert mean(source, "x[0]") == exactly(0.3 * stats.truncnorm.mean(8, np.inf))

    def test_unlike_continuous_records(self):
        centres = np.array([50.0, 58, 61, 66, 70])
        source = program(lambda x: (x > 60).any(), pv.Normal("x", centres, 10)).given(output=True)
        above = stats.norm.sf(60, centres, 10)
        assert mean(source, "x[0] > 60") == exactly(above[0] / (1 - np.prod(1 - above)))

    @pytest.mark.parametrize("unrolled", [False, True])
    def test_one_noisy_threshold_for_all_records(self, unrolled):
        def above(x):
            threshold = 2 + np.random.laplace(0, 1)
            return sum(value >= threshold for value in x) if unrolled else (x >= threshold).sum()

        def density(t):
            return stats.laplace.pdf(t, 2) * stats.binom.pmf(3, 8, stats.binom.sf(math.ceil(t) - 1, 4, 0.5))

        truth = sum(integrate.quad(density, k, k + 1)[0] for k in range(4))
        assert mean(program(above, pv.Binomial("x", 4, 0.5, 8)), "output == 3") == exactly(truth)

    def test_randomized_response_in_a_loop(self):
        def reports(x):
            return sum(value if random.random() < 0.75 else 1 - value for value in x)

        others = stats.binom.pmf([19, 20], 49, 0.35)
        ill, well = 0.2 * others @ [0.75, 0.25], 0.8 * others @ [0.25, 0.75]
        assert mean(program(reports, bits(50)).given(output=20), "x[0]") == exactly(ill / (ill + well))


class TestNetworks:
    @staticmethod
    def pedigree(depth):
        """A binary tree of bits that each tend to copy their parent. Working forwards holds a whole path."""
        root = pv.Bernoulli("root", 0.3)

        def leaves(root):
            level = [root]
            for _ in range(depth):
                level = [np.random.binomial(1, 0.1 + 0.8 * bit) for bit in level for _ in range(2)]
            return level

        return program(leaves, root).given(output=[1] * 2**depth)

    def test_a_tree_of_dependent_draws(self):
        likelihood = np.array([0.0, 1.0])
        for _ in range(6):
            likelihood = (np.array([[0.9, 0.1], [0.1, 0.9]]) @ likelihood) ** 2
        truth = 0.7 * likelihood[0] / (likelihood @ [0.7, 0.3])
        source = self.pedigree(6)
        assert mean(source, "root == 0") == exactly(truth)
        assert ask(elimination.marginals, source, "1 - root")[0][0].probability[1] == exactly(truth)
        assert abs((draws(source, "root")[0] == 0).mean() - truth) < 4 * math.sqrt(truth / 4000)

    def test_local_constraints_on_a_grid(self):
        def neighbours(x):
            grid = x.reshape(10, 10)
            return (grid[1:] & grid[:-1]).any() or (grid[:, 1:] & grid[:, :-1]).any()

        rows = np.array([row for row in range(1024) if not row & (row >> 1)])
        ways = np.linalg.matrix_power(((rows[:, None] & rows) == 0).astype(float), 9).sum()
        source = program(neighbours, bits(100, 0.5)).given(output=False)
        assert log_evidence(source) == exactly(math.log(ways / 2**100))


class TestBlackBoxes:
    def test_objects_are_grouped_by_equality(self):
        source = program(
            lambda x: sorted(set(json.loads(json.dumps(x.tolist())))), pv.DiscreteUniform("x", 0, 2, 3)
        )
        table = ask(elimination.joint, source, "output")
        assert sorted(table.probability * 27) == exactly([1, 1, 1, 6, 6, 6, 6])

    def test_an_observed_result(self):
        source = program(lambda x: json.dumps(x.tolist()).count("1"), bits(6)).given(output=4)
        assert mean(source, "x[0]") == exactly(4 / 6)

    def test_too_many_inputs_are_not_run(self):
        with pytest.raises(Declined, match="inputs|records"):
            mean(program(lambda x: json.dumps(x.tolist()).count("1"), bits(40)), "output")


class TestRefusals:
    def test_sums_that_differ_by_rounding_are_one_outcome(self):
        weights = np.array([0.1, 0.2, 0.3, 0.4, 0.5, -0.3])
        table = ask(elimination.joint, program(lambda x: x @ weights, bits(6, 0.5)), "output")
        tenths = [np.dot(x, [1, 2, 3, 4, 5, -3]) for x in itertools.product([0, 1], repeat=6)]
        assert table.probability == exactly(np.unique(tenths, return_counts=True)[1] / 64)

    def test_a_threshold_that_rounding_decides(self):
        source = program(lambda x: x @ np.array([0.1, 0.2, 0.3, 0.4, 0.5]), bits(5, 0.5))
        assert mean(source, "output > 0.35") == exactly(27 / 32)
        with pytest.raises(Declined, match="order of adding"):
            mean(source, "output > 0.3")

    def test_a_sum_of_continuous_values_is_named(self):
        with pytest.raises(Declined, match="continuous 'x'"):
            mean(program(total, pv.Exponential("x", 1, 5)).given("output > 7"), "x[0]")

    def test_the_budget(self):
        source = program(total, bits(2000, np.linspace(0.1, 0.9, 2000)))
        with pytest.raises(Declined, match="0.01 s"):
            mean(source, "output", budget=Budget(allowed=0.01))

    def test_an_impossible_observation(self):
        with pytest.raises(pv.ImpossibleObservation):
            mean(program(lambda x: 2 * x.sum(), bits(50)).given(output=7), "x[0]")
