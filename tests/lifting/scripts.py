"""Shared by the lifting tests: modules written as a user would write them."""

import importlib.util
import itertools
import sys
import textwrap

import privana as pv

HEADER = """import collections, contextlib, copy, dataclasses, enum, functools, io, itertools, json, os
import pathlib, queue, random, secrets, threading, time, types
import numpy as np
import pandas as pd
from scipy import stats
"""
_NUMBERS = itertools.count()


def module_of(source, folder, monkeypatch, name=None):
    name = name or f"script_{next(_NUMBERS)}"
    path = folder / f"{name}.py"
    path.write_text(HEADER + textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    return module


def of_a_bit(function, **options):
    return pv.Program(dataset=[pv.Bernoulli("bit", 0.5)], function=function, **options)


def assert_chance(program, event, truth):
    found = pv.probability(program, event, random_seed=2, tolerance=0.03, cores=1)
    slack = 1e-9 if found.exact else max(4 * found.stderr, 0.01)
    assert abs(found.value - truth) <= slack, found
    return found
