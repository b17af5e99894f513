import numpy as np
import pandas as pd
import pytest

import privana as pv

COUNT = pv.Program(
    dataset=[pv.Bernoulli("ill", 0.2, num_elements=10)],
    function=lambda ill: ill.sum() + np.random.laplace(0, 1),
)


@pytest.mark.parametrize(
    ("claim", "verdict"), [({"epsilon": 1}, "Proven"), ({"epsilon": 0.9}, "Refuted"), ({}, "Proven")]
)
def test_the_claim_is_judged_by_the_two_ends(claim, verdict):
    page = pv.report(COUNT.given(output=3.5), dp=claim, random_seed=0)
    (finding,) = page.findings
    assert finding.verdict == verdict
    assert "2.7" in repr(finding)
    assert finding.headline in page.html
    assert page.table["value"].tolist() == pytest.approx([1])


def test_the_page_keeps_the_witness_to_itself():
    people = pd.DataFrame({"pay": [314159, 271828, 161803]})
    program = pv.Program(dataset=[pv.Records("staff", people, 3)], function=lambda staff: staff.pay.max())
    page = pv.report(program, dp={"epsilon": 5}, random_seed=0)
    assert page.findings[0].verdict == "Refuted"
    assert not any(str(pay) in page.html for pay in people.pay)


def test_an_audit_that_does_not_apply_gives_no_comfort():
    (finding,) = pv.report(COUNT.assuming("ill[0] == 1"), dp={"epsilon": 1}, random_seed=0).findings
    assert finding.verdict == "Not settled"


@pytest.mark.parametrize("claim", [1.0, {"eps": 1}, {"epsilon": -1}, {"delta": 1}, {"neighbours": "swap"}])
def test_a_bad_claim_is_refused(claim):
    with pytest.raises(pv.SpecificationError):
        pv.report(COUNT, dp=claim)
