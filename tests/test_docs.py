"""Every Python example in the manual runs, top to bottom on each page."""

import linecache
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {"__name__": "__main__"}
    for number, source in enumerate(EXAMPLE.findall(page.read_text())):
        name = f"<{page.name} example {number + 1}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name  # as a notebook does
        exec(compile(source, name, "exec"), space)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#\s]+)", EXAMPLE.sub("", page.read_text())):
        assert (page.parent / target).exists(), target
