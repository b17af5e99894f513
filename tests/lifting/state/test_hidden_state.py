"""State that libraries hold is put back, or shows when the first call is made again."""

import cProfile
import decimal
import os
import sys

import numpy as np
import pandas as pd
import pytest

import privana as pv
from privana.lifting import workers
from tests.lifting.scripts import assert_chance, module_of, of_a_bit


def settings():
    context = decimal.getcontext()
    return context.prec, np.get_printoptions(), pd.options.display.precision, os.getcwd(), [*sys.path]


@pytest.mark.parametrize(
    ("fresh", "change"),
    [
        ("Decimal(1) / 8 * 8 == 1", "getcontext().prec = 1"),
        ("Decimal(1) / 8 * 8 == 1", "install(Context(prec=1))"),
        ("'25' in str(np.array([0.25]))", "np.set_printoptions(precision=1)"),
        ("pd.get_option('display.precision') > 1", "pd.set_option('display.precision', 1)"),
        ("os.getcwd() != os.path.dirname(__file__)", "os.chdir(os.path.dirname(__file__))"),
        ("'extra' not in sys.path", "sys.path.append('extra')"),
    ],
)
def test_settings_are_put_back_after_each_call(fresh, change, tmp_path, monkeypatch):
    source = f"""
        import sys
        from decimal import Context, Decimal, getcontext, setcontext as install
        def release(bit):
            fresh = {fresh}
            {change}
            return bit if fresh else 0
    """
    script, before = module_of(source, tmp_path, monkeypatch), settings()
    assert_chance(of_a_bit(script.release), "output == bit", 1)
    assert settings() == before


@pytest.mark.parametrize("noise", ["0", "np.random.random()", "secrets.randbelow(1)"])
def test_state_that_cannot_be_seen_is_refused(noise, tmp_path, monkeypatch):
    source = f"""
        import logging
        def release(bit):
            log = logging.getLogger(__name__)
            first, _ = not log.level, log.setLevel(1)
            return bit * first + {noise}
    """
    with pytest.raises(pv.SpecificationError, match="calls affect each other"):
        pv.mutual_information(of_a_bit(module_of(source, tmp_path, monkeypatch).release), "bit")


@pytest.mark.parametrize("draw", ["os.urandom(1)[0] / 256", "np.random.default_rng().random()"])
def test_noise_that_cannot_be_seeded_is_not_taken_for_state(draw, tmp_path, monkeypatch):
    source = f"import logging\ndef release(bit): logging.debug('called'); return bit + {draw}"
    assert_chance(of_a_bit(module_of(source, tmp_path, monkeypatch).release), "output >= 1.5", 0.25)


@pytest.mark.parametrize(
    "body",
    [
        "if not os.path.exists('out'): os.makedirs('out')\n pathlib.Path('out/a').write_text(str(bit))",
        "with tempfile.TemporaryDirectory() as d:\n"
        "  p = pathlib.Path(d, 'a'); p.write_text('1'); assert p.exists()",
    ],
)
def test_a_function_may_make_a_folder_to_write_in(body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = module_of(f"import tempfile\ndef release(bit):\n {body}\n return bit", tmp_path, monkeypatch)
    assert_chance(of_a_bit(script.release), "output == 1", 0.5)


def test_a_worker_rounds_as_the_caller_does():
    def job(columns, seeds):
        return [str(decimal.Decimal(1) / 3), str(np.array([1 / 3]))]

    with decimal.localcontext(prec=2), np.printoptions(precision=1):
        payload = workers.Workers(job, [], 1.0)._payload
    assert workers._work(payload, [], []) == ["0.33", "[0.3]"]


def test_a_black_box_may_be_profiled():
    def release(bit):
        with memoryview(b""):
            return bit

    cProfile.Profile().runcall(assert_chance, of_a_bit(release), "output == bit", 1)


def test_a_seed_counts_where_only_a_rare_input_draws(tmp_path, monkeypatch):
    source = """
        np.random.seed(3)
        def release(bit):
            with memoryview(b""): return pd.Series([0, 1]).sample(1).iloc[0] if bit else 0
    """
    release = module_of(source, tmp_path, monkeypatch).release
    with pytest.raises(pv.SpecificationError, match="seeded by"):
        pv.explain(pv.Program(dataset=[pv.Bernoulli("bit", 1e-6)], function=release))


def test_a_seed_that_is_switched_off_is_no_seed(tmp_path, monkeypatch):
    source = "DEBUG = {}\nif DEBUG: np.random.seed(3)\ndef release(bit): return bit + np.random.random()"
    off, on = (module_of(source.format(flag), tmp_path, monkeypatch) for flag in (False, True))
    assert_chance(of_a_bit(off.release), "output > 1.5", 0.25)
    with pytest.raises(pv.SpecificationError, match="seeded by"):
        pv.explain(of_a_bit(on.release))


@pytest.mark.parametrize(
    "body",
    [
        "with warnings.catch_warnings(action='error'):\n  try: np.log(bit)\n  except Warning: return 0",
        "with warnings.catch_warnings(record=True, action='always') as seen: np.log(bit)\n if seen: return 0",
        "try: np.exp(1000.0 - 1000 * bit)\n except Exception: return 0",
    ],
)
def test_code_that_catches_warnings_meets_them(body, tmp_path, monkeypatch):
    script = module_of(f"import warnings\ndef release(bit):\n {body}\n return 1", tmp_path, monkeypatch)
    with np.errstate(over="raise", divide="warn"):
        assert_chance(of_a_bit(script.release), "output == bit", 1)


def test_a_lock_is_no_source_of_noise(tmp_path, monkeypatch):
    script = module_of(
        "lock = threading.Lock()\ndef release(bit):\n with lock: return bit", tmp_path, monkeypatch
    )
    assert assert_chance(of_a_bit(script.release), "output == 1", 0.5).exact
