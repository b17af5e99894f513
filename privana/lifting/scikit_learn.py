"""scikit-learn estimators. Fitting one is a black box of its own, so the noise around it is still traced."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from privana.lifting.proxies.base import Traced
from privana.lifting.proxies.convert import freeze, thaw
from privana.lifting.proxies.tracer import Untraceable
from privana.lifting.syntax.host import Host
from privana.values.equality import is_number

MAX_FITS = 2
"""Each use fits the estimator again. With more, one black box for the whole function is quicker."""
_USES = ("predict", "predict_proba", "decision_function", "transform", "score")


def fit(unfitted: Any, data: tuple[Any, ...], options: dict[str, Any], use: str | None, *args: Any) -> Any:
    """What a method of the fitted estimator returns or, without one, all the numbers that it learnt."""
    from sklearn.base import clone

    fitted = clone(unfitted).fit(*data, **options)
    if use is not None:
        return getattr(fitted, use)(*args)
    learnt = {name: value for name, value in vars(fitted).items() if name.endswith("_") and name[0] != "_"}
    return {
        name: value for name, value in learnt.items() if is_number(value) or isinstance(value, np.ndarray)
    }


class Estimator(Traced):
    """An estimator, and the data that it is to be fitted to when something is read from it."""

    def __init__(self, tracer: Host, unfitted: Any):
        self._tracer, self._unfitted = tracer, unfitted
        self._data: Any = None
        self._learnt: dict[str, Any] | None = None
        self._fits = 0
        tracer.born(self)

    def fit(self, *data: Any, **options: Any) -> Estimator:
        if self._tracer.guard(self) is not None or self._data is not None:
            raise Untraceable(f"{self} is fitted twice, or in a random branch")
        self._data = thaw(freeze((data, options)))  # a copy, since the code may change its arrays later
        return self

    def _read(self, use: str | None, *args: Any) -> Any:
        self._fits += 1
        reason = f"{self} is not traced"
        if self._data is None or self._fits > MAX_FITS or self._tracer.guard(self) is not None:
            raise Untraceable(reason)
        result = self._tracer.boxed(fit, (self._unfitted, *self._data, use, *args), {}, reason)
        if self._tracer.boxes[-1].node.param.noisy:  # two fits would not be one estimator
            raise Untraceable(f"{self} draws noise of its own")
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _USES:
            return functools.partial(self._read, name)
        if name.endswith("_"):
            self._learnt = self._learnt or self._read(None)
            if self._learnt and name in self._learnt:
                return self._learnt[name]
        raise Untraceable(f"{name} of {self} is not traced")

    def __repr__(self) -> str:
        return type(self._unfitted).__name__
