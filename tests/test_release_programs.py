"""Each program's answer is exact, or a narrow interval that holds the truth within four standard errors."""

import pytest

import privana as pv
from tests.release_programs import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_answer_is_right_and_of_use(case):
    found, truth = getattr(pv, case.query)(case.program, case.subject, random_seed=0), case.truth()
    if found.exact:
        assert found.value == pytest.approx(truth, rel=1e-7)
    else:
        low, high = found.interval
        assert 2 * low - found.value <= truth <= 2 * high - found.value
        assert (high - low) / 2 <= case.width
