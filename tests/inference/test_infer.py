import pickle
import time

import numpy as np
import pytest

import privana as pv
from privana.inference import progress

BITS = pv.Bernoulli("bits", 0.5, num_elements=3)
TOTAL = pv.Program(dataset=[BITS], function=lambda bits: bits.sum())


def test_the_prior_holds_what_was_assumed_and_the_posterior_what_was_seen():
    trace = pv.infer(TOTAL.assuming("bits[0] == 1").given(output=2), draws=300, chains=2, random_seed=0)
    assert trace.posterior["bits"].shape == (2, 300, 3) and trace.posterior.attrs["sampler"] == "exact"
    assert set(np.unique(trace.posterior["output"])) == {2}
    assert set(np.unique(trace.prior["output"])) == {1, 2, 3}


def test_the_seed_fixes_the_draws_whatever_the_cores():
    program = pv.Program(
        dataset=[BITS], function=lambda bits: pickle.loads(pickle.dumps(bits)) + np.random.normal()
    )
    one, two, other = (
        pv.infer(program, 100, cores=cores, random_seed=seed) for cores, seed in ((1, 5), (2, 5), (1, 6))
    )
    assert one.posterior["output"].equals(two.posterior["output"])
    assert not one.posterior["output"].equals(other.posterior["output"])


def test_analyses_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = pv.DiscreteUniform("x", 0, 3)
    odd, high = (
        pv.Program(dataset=[x], function=f).given(output=1) for f in (lambda x: x % 2, lambda x: x // 2)
    )
    seen = [set(np.unique(pv.infer(program, 50).posterior["x"])) for program in (odd, high, odd)]
    assert seen == [{1, 3}, {2, 3}, {1, 3}] and not list(tmp_path.iterdir())


def test_a_trace_too_big_is_refused():
    with pytest.raises(pv.TooLarge, match="fewer draws"):
        pv.infer(TOTAL, draws=10**12)


@pytest.mark.parametrize("options", [{"draws": 0}, {"chains": 1.5}, {"method": "nuts"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(pv.SpecificationError, match=next(iter(options))):
        pv.infer(TOTAL, **options)


def test_only_long_work_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar(True):
        pass
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
    with progress.progress_bar(True) as report:
        report(0.5)
        time.sleep(0.05)
    assert "Sampling" in capsys.readouterr().err


def test_ctrl_c_leaves_no_worker():
    import multiprocessing

    import joblib

    with pytest.raises(KeyboardInterrupt), progress.interruptible():
        joblib.Parallel(2)(joblib.delayed(abs)(i) for i in range(4))
        assert multiprocessing.active_children()
        raise KeyboardInterrupt
    assert not multiprocessing.active_children()


def test_explain_names_the_noise_the_black_box_and_the_engine():
    noisy = pv.Program(dataset=[BITS], function=lambda bits: bits.sum() + np.random.laplace(0, 2))
    explanation = pv.explain(noisy.given(output=1.5))
    assert explanation.traced and explanation.engine == "variable elimination (exact)"
    assert "laplace(0, 2)" in repr(explanation) and "Not gaussian" in repr(explanation)
    opaque = pv.explain(pv.Program(dataset=[pv.Normal("x", 0, 1)], function=lambda x: len(pickle.dumps(x))))
    assert not opaque.traced and "pickle.dumps(x)" in repr(opaque) and opaque.engine == "forward simulation"
