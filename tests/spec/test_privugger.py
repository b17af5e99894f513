"""Specifications as Privugger writes them."""

import numpy as np
import pytest

import privana as pv


@pytest.mark.parametrize(
    "priors, source, kind, real",
    [
        ([pv.Normal("a", mu=10, std=3.5), pv.Normal("b", mu=40, std=3.5)], "a * b", pv.Float, np.multiply),
        ([pv.Uniform("a", 10, 50, num_elements=-1)], "a", pv.Float, np.positive),
        ([pv.DiscreteUniform("a", 10, 50)], "np.square(a)", pv.Int, np.square),
    ],
)
def test_a_function_in_a_file(tmp_path, monkeypatch, priors, source, kind, real):
    monkeypatch.chdir(tmp_path)
    names = [prior.name for prior in priors]
    (tmp_path / "random.py").write_text(f"def method({', '.join(names)}):\n    return {source}\n")
    program = pv.Program(
        "output", dataset=pv.Dataset(input_specs=priors), output_type=kind, function="random.py"
    )
    drawn = pv.infer(program, draws=100, cores=1, chains=1, progressbar=False).posterior
    assert drawn.attrs["traced"] and drawn["output"].shape == (1, 100)
    assert np.array_equal(drawn["output"], real(*(drawn[name].values for name in names)))


def test_the_outermost_function_of_a_file_with_an_observation(tmp_path):
    path = tmp_path / "mean.py"
    path.write_text("def mean(age):\n    return total(age) / age.size\n\ndef total(x):\n    return x.sum()\n")
    program = pv.Program(dataset=[pv.Normal("age", mu=55.2, std=3.5, num_elements=10)], function=path)
    program.add_observation("57>output>56")
    drawn = pv.infer(program, draws=100, cores=1, progressbar=False).posterior["output"]
    assert drawn.min() > 56 and drawn.max() < 57


@pytest.mark.parametrize(
    "source, words",
    [
        (None, "no Python file"),
        ("def (", "no Python file"),
        ("x = 1", "but has none"),
        ("def f(x): pass\ndef g(x): pass", "but has f, g"),
        ("def f(x): pass\n1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_file_without_one_function(tmp_path, source, words):
    if source:
        (tmp_path / "f.py").write_text(source)
    with pytest.raises(pv.SpecificationError, match=words):
        pv.Program(dataset=[pv.Normal("x")], function=tmp_path / "f.py")


def test_a_precision_of_zero_is_an_exact_reading():
    program = pv.Program(dataset=[pv.Bernoulli("ill", 0.3, num_elements=4)], function=sum)
    program.add_observation("output==1", precision=0)
    assert pv.probability(program, "ill[0] == 1").value == pytest.approx(0.25)


def test_a_hyper_parameter_is_no_argument():
    mu = pv.Normal("mu", mu=0, std=1, is_hyper_param=True)
    dataset = pv.Dataset(input_specs=[mu, pv.Normal("x", mu=mu, std=1)])
    seen = pv.Program("output", dataset=dataset, output_type=pv.Float, function=lambda x: x).given(output=3)
    assert pv.expectation(seen, "mu").value == pytest.approx(1.5)


def test_the_keywords_of_joining():
    a, b = pv.Constant("a", [[1, 2]]), pv.Constant("b", [[3, 4]])
    for join, found in [
        (np.concatenate, pv.concatenate(a, b, type_of_dist="continuous", axis=1)),
        (np.stack, pv.stack([a, b], type_of_dist="continuous", axis=1)),
    ]:
        (node,) = found.value.nodes
        assert node.dtype == float and np.array_equal(node.param, join([[[1, 2]], [[3, 4]]], axis=1))
