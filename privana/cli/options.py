"""The arguments of each command."""

import argparse
from pathlib import Path
from typing import Any

from .. import __version__


def make_parser() -> argparse.ArgumentParser:
    """The parser, which names the chosen command in ``command``."""
    parser = argparse.ArgumentParser(
        "privana", description="What does an attacker learn from what you publish?"
    )
    parser.add_argument("--version", action="version", version=f"privana {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    audit = commands.add_parser(
        "audit",
        help="check whether tables of counts are safe to publish together",
        description="Check whether tables of counts about one population are safe to publish together.",
        epilog="Exit status: 0 safe, 1 disclosure, 2 bad input, 3 undecided.",
    )
    protect = commands.add_parser(
        "protect",
        help="hide small counts, and enough others that they cannot be deduced",
        description="Hide the small counts of a table and its totals, and enough others to protect them.",
        epilog="Exit status: 0 written and proven safe, 2 bad input or no safe pattern.",
    )
    for command, add_own in (audit, _add_audit), (protect, _add_protect):
        add_own(command)
        _add_reading(command)
    return parser


def _add_audit(command: argparse.ArgumentParser) -> None:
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
    add("--hierarchy", **_HIERARCHY)
    add(
        "--no-hierarchy",
        action="store_const",
        const=[],
        dest="hierarchy",
        help="no variable regroups another",
    )


def _add_protect(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE", help="the true counts: CSV or .xlsx; long, or a two-way grid")
    add("--output", "-o", type=Path, required=True, metavar="FILE", help="where to write, as .csv or .xlsx")
    add("--records", action="store_true", help="the file has a row for each person")
    add("--json", action="store_true", help="print the hidden cells as JSON in place of the summary")
    add("--time-limit", type=float, default=60, metavar="SECONDS", help="then take the best so far (60)")
    add = command.add_argument_group("the rules").add_argument
    add("--threshold", type=int, default=5, metavar="N", help="hide the counts from 1 to N - 1 (5)")
    add("--protection", **_PROTECTION)
    add = command.add_argument_group("what is published").add_argument
    margin: dict[str, Any] = {"action": "append", "nargs": "*", "metavar": "NAME"}
    add("--publish", **margin, help="the variables of a table, or none for the total; repeatable (all)")
    add("--keep", **_CELL, help="a cell that must stay published; may be repeated")
    add("--keep-margin", **margin, default=[], help="a table that must stay whole, as for --publish")
    add("--hierarchy", **_HIERARCHY)


def _add_reading(command: argparse.ArgumentParser) -> None:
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
_HIERARCHY: dict[str, Any] = {
    "action": "append",
    "type": Path,
    "metavar": "FILE",
    "help": "a column for each level, such as town and region; may be repeated",
}
