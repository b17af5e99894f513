import pandas as pd
import pytest

from privana.lifting import lift


@pytest.fixture(autouse=True)
def rules_may_decline_before_pandas_3(request, monkeypatch):
    """Some rules hold only from pandas 3, and decline before. A rule that crashes or is wrong still fails."""
    if int(pd.__version__.partition(".")[0]) >= 3 or request.path.parent.name != "pandas":
        return
    note = lift._note

    def skipping(what, reason, *rest):
        if not reason.startswith(("tracing it raised", "on a trial")):
            pytest.skip(f"pandas {pd.__version__}: {reason}")
        return note(what, reason, *rest)

    monkeypatch.setattr(lift, "_note", skipping)
