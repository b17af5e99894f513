"""Reading and writing network files."""

import gzip
import re
import zlib
from os import PathLike
from pathlib import Path

from ...errors import SpecificationError, TooLarge
from ..network import BayesianNetwork
from ..node import Node
from .bif import parse_bif
from .bif_writer import format_bif
from .hugin import parse_hugin
from .xmlbif import parse_xmlbif

_MOST_BYTES = 2**29
_XML = re.compile(rb"[\xef\xbb\xbf\xfe\xff\0\s]*<")
_HUGIN = re.compile(r"(?:\s|%[^\n]*+|//[^\n]*+)*+(?:net|node|class|discrete|continuous|potential)\b", re.I)


def read_network(path: str | PathLike[str], *, encoding: str = "utf-8-sig") -> BayesianNetwork:
    """Read a BIF, Hugin NET or XMLBIF file, gzipped or not. The content decides which, not the name.

    ``encoding`` is that of a BIF or NET file. An XML file states its own.
    """
    try:
        return BayesianNetwork(_parse(_content(Path(path)), encoding))
    except SpecificationError as error:
        raise SpecificationError(f"{path}: {error}") from None


def write_bif(network: BayesianNetwork, path: str | PathLike[str]) -> None:
    """Write a BIF file, gzipped if the name ends in ``.gz``.

    Other tools accept few characters in a name, so the rest become ``_``. The true names go in a property,
    from which `read_network` restores them. Numbers and Booleans keep their types in the same way, and other
    states are read back as strings.
    """
    content = format_bif(network.nodes).encode("ascii")
    Path(path).write_bytes(gzip.compress(content) if Path(path).suffix.lower() == ".gz" else content)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            content = stream.read(_MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise SpecificationError(f"The file cannot be read: {error}.") from None
    if len(content) > _MOST_BYTES:
        raise TooLarge(f"{path} holds more than {_MOST_BYTES >> 20} MiB of text, the limit for a network.")
    return content


def _parse(content: bytes, encoding: str) -> list[Node]:
    if _XML.match(content):
        return parse_xmlbif(content)
    try:
        text = content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except (UnicodeError, LookupError) as error:
        raise SpecificationError(
            f"The file is not {encoding} text ({error}). Save it as UTF-8, or pass its encoding=."
        ) from None
    return parse_hugin(text) if _HUGIN.match(text) else parse_bif(text)
