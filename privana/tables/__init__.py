"""Audit published tables: what do they give away together about the table behind them?

>>> import xarray as xr
>>> jobs = xr.DataArray([24, 5], {"profession": ["Lawyer", "Accountant"]})
>>> departments = xr.DataArray([20, 7, 2], {"department": ["A", "B", "C"]})
>>> audit([jobs, departments]).upper.values.tolist()
[[20, 7, 2], [5, 5, 2]]
"""

from .auditing import Audit, audit
from .formats.reading import read_tables

__all__ = ["Audit", "audit", "read_tables"]
