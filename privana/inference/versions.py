"""What differs between ArviZ 0 (with PyMC 5) and ArviZ 1 (with PyMC 6): the container of a trace."""

from __future__ import annotations

import functools
import importlib.metadata
import sys
from collections.abc import Mapping
from typing import Any


@functools.cache
def _uses_data_tree() -> bool:
    return not importlib.metadata.version("arviz").startswith("0.")


def container(groups: Mapping[str, Any]) -> Any:
    """Datasets by group name, as the installed ``pm.sample`` would return them."""
    if _uses_data_tree():
        import xarray as xr

        return xr.DataTree.from_dict(dict(groups))
    import arviz as az

    return az.InferenceData(**groups)


def groups_of(trace: Any) -> dict[str, Any]:
    """The Datasets in either container. A lone group counts as the posterior. Anything else has none."""
    xr = sys.modules.get("xarray")
    if xr is not None and isinstance(trace, xr.DataTree):
        if trace.children:
            return {name: child.to_dataset() for name, child in trace.children.items()}
        trace = trace.to_dataset()
    if xr is not None and isinstance(trace, xr.Dataset):
        return {"posterior": trace}
    if type(trace).__name__ == "InferenceData":
        return {name: trace[name] for name in trace.groups()}
    return {}
