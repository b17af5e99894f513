"""A cursor over the text of a file, which knows the line of each fault."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import SpecificationError

QUOTED = r'"(?:[^"\\]|\\.)*+"'
_SPACE = re.compile(r"\s*")


def pattern(text: str) -> re.Pattern[str]:
    """Keywords match in any letter case."""
    return re.compile(text, re.IGNORECASE | re.DOTALL)


def unquoted(word: str) -> str:
    word = word.strip()
    if len(word) > 1 and word[0] == word[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", word[1:-1])
    return word


def words(text: str) -> list[str]:
    """The items of a list that commas separate or, where it has none, spaces."""
    if '"' in text:
        return [unquoted(word) for word in re.findall(rf'{QUOTED}|[^\s,"]+', text)]
    return [word.strip() for word in text.split(",") if word.strip()] if "," in text else text.split()


class Scanner:
    def __init__(self, text: str, comment: str) -> None:
        def blank(match: re.Match[str]) -> str:
            return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")

        self.text = pattern(f"{QUOTED}|{comment}").sub(blank, text)
        self.position = 0
        self._advance(0)

    @property
    def done(self) -> bool:
        return self.position == len(self.text)

    def take(self, wanted: re.Pattern[str]) -> re.Match[str] | None:
        """Move past a match at the cursor, if there is one."""
        match = wanted.match(self.text, self.position)
        if match:
            self._advance(match.end())
        return match

    def expect(self, wanted: re.Pattern[str], description: str) -> re.Match[str]:
        if match := self.take(wanted):
            return match
        rest = self.text[self.position :]
        found = repr(rest.partition("\n")[0][:60]) if rest else "the end of the file"
        hint = "" if "}" in rest else " Is the file cut off?"
        with self.at(self.position):
            raise SpecificationError(f"Expected {description}, but found {found}.{hint}")

    @contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Add the line of this position to any complaint."""
        try:
            yield
        except SpecificationError as error:
            line = self.text.count("\n", 0, position) + 1
            raise SpecificationError(f"line {line}: {error}") from None

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position
