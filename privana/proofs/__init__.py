"""Proofs of differential privacy, read off a program's graph. They are about real numbers, not floats."""

from privana.proofs.guarantee import Guarantee
from privana.proofs.programs import prove, prove_for

__all__ = ["Guarantee", "prove", "prove_for"]
