"""Exact inference for programs that are affine in Normal priors and noise."""

from privana.engines.gaussian.posterior import joint, sample

__all__ = ["joint", "sample"]
