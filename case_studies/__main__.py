"""Run every case study. Each checks its own numbers, and saves its pictures in ``figures/``."""

import importlib
import pkgutil
from pathlib import Path

STUDIES = [
    module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"
]

if __name__ == "__main__":
    for name in STUDIES:
        print(f"\n=== {name} ===")
        importlib.import_module(f"case_studies.{name}").main(Path("figures"))
