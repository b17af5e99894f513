"""What the analyses need to know of each function that a ``map`` or a ``reduce`` node applies.

A function that is not listed has none of the properties, and each analysis then assumes the worst of it.
"""

from __future__ import annotations

_PROPERTIES = {
    "floor ceil trunc rint": "rounding step rising",
    "rint_product floor_divide": "rounding step",
    "sign": "step rising",
    "heaviside": "step",
    "less less_equal greater greater_equal equal not_equal close": "comparison",
    "remainder fmod sin cos tan": "periodic",
    "exp": "smooth nowhere_flat rising",
    "exp2 tanh expit ndtr": "smooth rising",
    "multiply divide sqrt square reciprocal power log log1p prod": "smooth nowhere_flat",
    "float_power expm1 log2 log10 logaddexp arctan sinh cosh arcsinh hypot": "smooth",
    "logit erf erfc ndtri gammaln": "smooth",
    "positive": "nowhere_flat rising",
    "negative absolute fabs cast maximum minimum sum max min": "nowhere_flat",
}


def _having(word: str) -> tuple[str, ...]:
    return tuple(
        name for names, words in _PROPERTIES.items() if word in words.split() for name in names.split()
    )


COMPARISONS = _having("comparison")
STEPS = _having("step")
"""Constant between jumps, so that the result is discrete even as a float."""
ROUNDINGS = _having("rounding")
"""Steps that drop a number's low-order digits."""
PERIODIC = _having("periodic")
"""They can bring a low-order digit to the front."""
RISING = _having("rising")
"""Of one operand, and never falling."""
SMOOTH = _having("smooth")
"""Not linear, but with a gradient wherever they are finite."""
NOWHERE_FLAT = _having("nowhere_flat")
"""They make no point mass out of operands that have none."""
