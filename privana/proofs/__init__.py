"""Proofs of differential privacy, read off a program's graph. They are about real numbers, not floats."""

from privana.proofs.guarantee import Guarantee
from privana.proofs.programs import between_secrets, prove

__all__ = ["Guarantee", "between_secrets", "prove"]
