"""Shared by the lifting tests: hold a lifted graph to the real function on fresh draws."""

import importlib
import linecache
import warnings

import numpy as np
from scipy import special

import privana as pv
from privana.graph.plan import Plan
from privana.lifting.model import analyse
from privana.values.equality import dissect

PRIORS = {
    "ints": lambda: pv.DiscreteUniform("ints", -4, 6, num_elements=6),
    "counts": lambda: pv.Binomial("counts", 4, 0.4, num_elements=6),
    "reals": lambda: pv.Normal("reals", 1, 2, num_elements=6),
    "bits": lambda: pv.Bernoulli("bits", 0.4, num_elements=6),
    "many": lambda: pv.Bernoulli("many", 0.9, num_elements=200),
    "towns": lambda: pv.Categorical("towns", [0.5, 0.3, 0.2], ["york", "bath", "ely"], num_elements=6),
    "town": lambda: pv.Categorical("town", [0.5, 0.3, 0.2], ["york", "bath", "ely"]),
    "n": lambda: pv.DiscreteUniform("n", 0, 5),
    "k": lambda: pv.DiscreteUniform("k", -3, 3),
    "x": lambda: pv.Uniform("x", 0, 10),
}


def function_of(source, name="f"):
    """A function with source that the lifter can read, as a notebook cell has."""
    file = f"<cell {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    modules = "bisect hashlib heapq itertools math statistics".split()
    space = {"np": np, "special": special} | {module: importlib.import_module(module) for module in modules}
    exec(compile(source, file, "exec"), space)
    return space[name]


def program_of(function, **options):
    """A program whose priors are chosen by the names of the function's parameters."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount - len(function.__defaults__ or ())]
    return pv.Program(dataset=[PRIORS[name]() for name in names], function=function, **options)


def lifted(function):
    return analyse(program_of(function), lambda model: model.lifted[0])


def draws_of(program, count, seed=1):
    """The model, and for each draw the arguments followed by the output."""

    def work(model):
        values = [*(item.value for item in program.dataset.input_specs), model.output]
        nodes = [node for value in values for node in value.nodes]
        found = dict(zip(nodes, Plan(nodes).run(count, np.random.default_rng(seed))))
        rows = [[v.layout.decode([found[node][i] for node in v.nodes]) for v in values] for i in range(count)]
        return model, rows

    return analyse(program, work)


def assert_agrees(function, count=120, traced=True):
    model, rows = draws_of(program_of(function), count)
    if traced:
        assert model.lifted[0].black_boxes == (), model.lifted[0].black_boxes
    for *arguments, output in rows:
        shown = repr(arguments)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            real = function(*arguments)
        (form, numbers), (real_form, real_numbers) = dissect(output), dissect(real)
        assert form == real_form, (shown, output, real)
        np.testing.assert_allclose(numbers, real_numbers, rtol=1e-6, atol=1e-9, err_msg=shown)
    return model.lifted[0]
