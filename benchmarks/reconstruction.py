"""Bounds and data sets from unchanged code, beside a model written for the one release.

Times are CPU seconds of single runs, with the building of the model. Both sides use one thread.
"""

import itertools
import time

import numpy as np
from ortools.sat.python import cp_model
from scipy import optimize

import privana as pv
from benchmarks.timing import print_table
from case_studies import census_block

rng = np.random.default_rng(2027)


def solved(model):
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    return solver if solver.solve(model) == cp_model.OPTIMAL else None


def how_many(model, variables):
    count = 0
    while solver := solved(model):
        count += 1
        model.add_forbidden_assignments(variables, [[solver.value(x) for x in variables]])
    return count


def listed(program):
    found = pv.reconstruct(program, time_limit=600)
    assert found.complete
    return len(found.datasets)


def bounded(program, expression):
    found = pv.bounds(program, expression, time_limit=600)
    assert np.all(found.sharp)
    return [found.lower, found.upper]


def block_by_hand(black_women):
    """Seven records in order of age, so that a group's middle members are found by counting along."""
    model, people = cp_model.CpModel(), range(7)
    ages = [model.new_int_var(0, 125, "") for _ in people]
    woman, black, married = ([model.new_bool_var("") for _ in people] for _ in range(3))
    codes = [8 * ages[i] + 4 * woman[i] + 2 * black[i] + married[i] for i in people]
    for a, b in itertools.pairwise(codes):
        model.add(a <= b)

    def flags(holds, fails):
        found = [model.new_bool_var("") for _ in people]
        for i in people:
            model.add(holds(i)).only_enforce_if(found[i])
            model.add(fails(i)).only_enforce_if(~found[i])
        return found

    def at_least(years):
        return flags(lambda i: ages[i] >= years, lambda i: ages[i] < years)

    def both(a, b):
        return flags(lambda i: a[i] + b[i] == 2, lambda i: a[i] + b[i] < 2)

    def non(a):
        return [~x for x in a]

    for i in people:
        model.add(ages[i] >= 15).only_enforce_if(married[i])
    man, white, adult = non(woman), non(black), at_least(18)
    groups = [at_least(0), woman, man, black, white, both(non(married), adult), both(married, adult)]
    groups += [both(black, man), both(white, man), both(white, woman), non(at_least(5)), non(adult)]
    groups += [at_least(64)] + [both(black, woman)] * black_women
    for inside, row in zip(
        groups, census_block.table(black_women)(*map(np.array, zip(*census_block.RESIDENTS)))
    ):
        model.add(sum(inside) == row[0] if row else sum(inside) < 3)
        if row:
            count, median, mean = row
            parts, middles = ([model.new_int_var(0, 125, "") for _ in range(size)] for size in (7, 2))
            for i in people:
                model.add(parts[i] == ages[i]).only_enforce_if(inside[i])
                model.add(parts[i] == 0).only_enforce_if(~inside[i])
            tenths = round(10 * mean)
            model.add_linear_constraint(20 * sum(parts), (2 * tenths - 1) * count, (2 * tenths + 1) * count)
            for middle, place in zip(middles, ((count - 1) // 2, count // 2)):
                picks = [model.new_bool_var("") for _ in people]
                model.add_exactly_one(picks)
                for i in people:
                    model.add_implication(picks[i], inside[i])
                    model.add(sum(inside[:i]) == place).only_enforce_if(picks[i])
                    model.add(middle == ages[i]).only_enforce_if(picks[i])
            model.add(sum(middles) == round(2 * median))
    return how_many(model, ages + woman + black + married)


def block(black_women):
    return lambda: listed(census_block.released(black_women)), lambda: block_by_hand(black_women)


def subsets(people, counts, base):
    members, ill = rng.integers(0, 2, (counts, people)), rng.integers(0, 2, people)
    shown = members @ ill // base
    program = pv.Program(
        dataset=[pv.Bernoulli("ill", 0.5, people)], function=lambda ill: members @ ill // base
    )

    def by_hand():
        model = cp_model.CpModel()
        bits = [model.new_bool_var("") for _ in range(people)]
        for row, low in zip(members, (base * shown).tolist()):
            model.add_linear_constraint(sum(itertools.compress(bits, row)), low, low + base - 1)
        return how_many(model, bits)

    return lambda: listed(program.given(output=shown)), by_hand


def margins(people, sizes):
    def publish(a, b, c):
        pairs = [(a, b, sizes[1]), (a, c, sizes[2]), (b, c, sizes[2])]
        return [np.bincount(x * width + y, minlength=max(sizes) * width) for x, y, width in pairs]

    true = [rng.integers(0, size, people) for size in sizes]
    dataset = [pv.DiscreteUniform(name, 0, size - 1, people) for name, size in zip("abc", sizes)]
    program = pv.Program(dataset=dataset, function=publish).given(output=publish(*true))

    def by_hand():
        model, table, ends = cp_model.CpModel(), np.zeros(sizes, int), []
        np.add.at(table, tuple(true), 1)
        cells = np.array([model.new_int_var(0, people, "") for _ in table.flat]).reshape(sizes)
        for axis in range(3):
            for total, count in zip(cells.sum(axis).flat, table.sum(axis).flat):
                model.add(total == int(count))
        for aim, cell in itertools.product((model.minimize, model.maximize), cells.flat):
            aim(cell)
            ends.append(solved(model).objective_value)
        return np.reshape(ends, (2, -1))

    cells = f"np.bincount((a * {sizes[1]} + b) * {sizes[2]} + c, minlength={np.prod(sizes)})"
    return lambda: bounded(program, cells), by_hand


def amounts(firms, totals):
    members, true = rng.integers(0, 2, (totals, firms)) * 1.0, rng.uniform(0, 1000, firms)
    program = pv.Program(dataset=[pv.Uniform("x", 0, 1000, firms)], function=lambda x: members @ x)
    limits = {"A_eq": members, "b_eq": members @ true, "bounds": (0, 1000)}
    return (
        lambda: bounded(program.given(output=members @ true), "x"),
        lambda: [
            [sign * optimize.linprog(sign * x, **limits).fun for x in np.eye(firms)] for sign in (1, -1)
        ],
    )


def rows():
    jobs = {
        "The census block: its one data set": block(True),
        "The same less one row: two data sets": block(False),
        "100 bits from 70 exact counts": subsets(100, 70, 1),
        "100 bits from 500 counts, rounded down to fives": subsets(100, 500, 5),
        "Bounds on 6x5x4 cells of 200 people, from two-way margins": margins(200, (6, 5, 4)),
        "Bounds on 30 real amounts, from 15 totals": amounts(30, 15),
    }
    subsets(8, 8, 1)[0]()  # loads the libraries
    for name, sides in jobs.items():
        answers, seconds = [], []
        for side in sides:
            start = time.process_time()
            answers.append(side())
            seconds.append(time.process_time() - start)
        assert np.allclose(*answers, atol=1e-3), name
        yield name, *seconds


if __name__ == "__main__":
    print_table(["Job", "privana (s)", "By hand (s)"], rows())
