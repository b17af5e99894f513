"""Exact inference for programs that are affine in Normal priors and noise."""

from privana.engines.gaussian.posterior import joint, means, sample

__all__ = ["joint", "means", "sample"]
