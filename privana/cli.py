"""The ``privana`` command. Libraries load after the arguments are read, so that ``--help`` is instant."""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from . import __version__
from .errors import PrivanaError, SpecificationError

_STATUS = {True: 0, False: 1, None: 3}
_BAD_INPUT = 2
# Once the verdict is known, the ranges that are printed with it get this many seconds more.
_SHARPENING = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return _audit(options)
    except PrivanaError as error:
        print(f"privana: {_printable(str(error))}", file=sys.stderr)
    except Exception:
        # Python's own status for a crash is 1, which a script would read as a verdict.
        traceback.print_exc()
    return _BAD_INPUT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "privana", description="What does an attacker learn from what you publish?"
    )
    parser.add_argument("--version", action="version", version=f"privana {__version__}")
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "audit",
        help="check whether tables of counts are safe to publish together",
        description="Check whether tables of counts about one population are safe to publish together.",
        epilog="Exit status: 0 safe, 1 disclosure, 2 bad input, 3 undecided.",
    )
    add = command.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="CSV or .xlsx; long, or a two-way grid")
    add("--json", action="store_true", help="print JSON in place of the summary")
    add("--output", type=Path, metavar="FILE", help="write the bounds of every cell, as CSV or .xlsx")
    add("--time-limit", type=float, default=60, metavar="SECONDS", help="stop searching after this (60)")
    add("--small", type=int, default=4, metavar="N", help="list pinned-down counts from 1 to this (4)")
    add("--explain", **_CELL, help="show the arithmetic that bounds this cell; may be repeated")
    add = command.add_argument_group("the rules").add_argument
    add("--threshold", type=int, default=2, metavar="N", help="no count from 1 to N - 1 may be known (2)")
    add("--protection", **_PROTECTION)
    add("--zeros", choices=["disclose", "allow"], default="disclose", help="a count known to be 0 (disclose)")
    add("--sensitive", action="append", metavar="NAME", help="zeros matter only about this; may be repeated")
    add = command.add_argument_group("what the intruder knows").add_argument
    add("--rounding", type=_bases, metavar="BASE", help="such as 5; or one for each file, such as 5,1")
    add("--rounding-rule", default="nearest", metavar="RULE", help="nearest, half-up, half-even or random")
    add("--suppressed-range", type=_range, metavar="LOW-HIGH", help="of suppressed cells, such as 1-4 or 1-")
    add("--structural-zero", **_CELL, help="cells that cannot occur, such as sex=m pregnant=yes; repeatable")
    add("--hierarchy", action="append", type=Path, metavar="FILE", help="a column for each level of areas")
    add = command.add_argument_group("reading the files").add_argument
    add("--count", action="append", metavar="COLUMN", help="the column of counts; repeat it for a grid")
    add("--by", action="extend", nargs="+", metavar="COLUMN", help="the columns of the variables")
    add("--where", action="append", type=_label, default=[], metavar="COLUMN=LABEL", help="the rows to use")
    add("--empty", choices=["zero", "suppressed"], help="what blanks, dashes and missing rows are")
    add("--mark", action="append", default=[], metavar="TEXT", help="a further mark for a suppressed cell")
    add("--total", action="append", metavar="LABEL", help="a further label that stands for a total")
    add("--no-totals", action="store_const", const=[], dest="total", help="'All' and its like are categories")
    add("--blocks", action="append", metavar="COLUMN", help="each of its labels counts everyone again")
    add("--no-blocks", action="store_const", const=[], dest="blocks", help="no column is like that")
    add(
        "--ignore-unused", action="store_true", help="numbers in titles, notes and other columns are harmless"
    )
    add("--nested", action="store_true", help="the labels form a hierarchy, like towns in regions")
    add("--sheet", action="append", metavar="NAME", help="read only this sheet; may be repeated")
    add("--encoding", default="utf-8-sig", metavar="NAME", help="of the CSV files (UTF-8)")
    return parser


def _bases(text: str) -> list[int]:
    if not all(base.strip().isdecimal() for base in text.split(",")):
        raise argparse.ArgumentTypeError("give a whole number such as 5, or one for each file such as 5,1")
    return [int(base) for base in text.split(",")]


def _range(text: str) -> tuple[int, int | None]:
    low, dash, high = text.partition("-")
    if not (dash and low.isdecimal() and (high.isdecimal() or not high)):
        raise argparse.ArgumentTypeError("give a range such as 1-4, or 1- for at least one")
    return int(low), int(high) if high else None


def _label(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=LABEL; name the files first")
    return name, label


def _read(files: Sequence[Path], options: argparse.Namespace) -> list[list[Any]]:
    """The tables of each file."""
    from .tables.formats.reading import Reader

    names = "count", "by", "empty", "blocks", "nested", "ignore_unused", "sheet", "encoding"
    where = {name: [label for other, label in options.where if other == name] for name, _ in options.where}
    reading = {name: getattr(options, name) for name in names}
    return Reader(where=where, marks=options.mark, totals=options.total, **reading).read(files)


_CELL: dict[str, Any] = {
    "action": "append",
    "nargs": "+",
    "type": _label,
    "default": [],
    "metavar": "NAME=LABEL",
}
_PROTECTION: dict[str, Any] = {
    "type": lambda text: int(text) if text.isdecimal() else text,
    "default": 1,
    "metavar": "WIDTH",
    "help": "the least room between a suppressed cell's bounds, such as 3 or 30%% (1)",
}


def _cells(given: list[list[tuple[str, str]]]) -> list[dict[str, str | list[str]]]:
    cells = [{name: [label for other, label in cell if other == name] for name, _ in cell} for cell in given]
    return [{name: labels if labels[1:] else labels[0] for name, labels in cell.items()} for cell in cells]


def _audit(options: argparse.Namespace) -> int:
    from .tables import audit
    from .tables.export import as_json, write_bounds
    from .tables.summary import summary

    files, bases = options.files, options.rounding or [1]
    if len(bases) not in (1, len(files)):
        raise SpecificationError(
            f"--rounding has {len(bases)} bases for {len(files)} files. Give one, or one each."
        )
    if options.output and options.output.resolve() in [file.resolve() for file in files]:
        raise SpecificationError(f"--output would overwrite the input {options.output}. Choose another name.")
    read = zip(_read(files, options), bases * len(files))
    published = [(table, base) for tables, base in read for table in tables]
    deadline = monotonic() + options.time_limit
    with _progress_bar() as progress:
        result = audit(
            [table for table, _ in published],
            [base for _, base in published],
            options.time_limit,
            rounding_rule=options.rounding_rule,
            suppressed_range=options.suppressed_range,
            structural_zeros=_cells(options.structural_zero),
            hierarchy=options.hierarchy,
            **{name: getattr(options, name) for name in ("threshold", "protection", "zeros", "sensitive")},
            progress=progress,
        )
        left = max(deadline - monotonic(), 0)
        result = result.sharpened(left if options.output else min(left, _SHARPENING), progress)
    explanations = [result.explain(cell) for cell in _cells(options.explain)]
    if options.output:
        write_bounds(result, options.output)
    if options.json:
        text = as_json(result, options.small, explanations)
    else:
        text = _printable("\n\n".join([summary(result, options.small), *explanations]))
    with suppress(BrokenPipeError):  # A reader such as `head` may leave early; the verdict stands.
        print(text, flush=True)
    return _STATUS[result.safe]


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "Bounds settled", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda settled, total: bar.update(task, completed=settled, total=total)


def _printable(text: str) -> str:
    """Labels come from files, so their control characters must not reach the terminal."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
