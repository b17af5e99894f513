"""The numbers in a title or a note that could be about counts."""

import re

_WORDS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
).split()
_SPELLED = dict(zip(_WORDS, range(1, 21)))
_SPELLED |= dict(zip("thirty forty fifty sixty seventy eighty ninety hundred".split(), range(30, 101, 10)))
_MONTH = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?"
)
_YEAR = r"(19|20)\d\d\b"
_SPAN = r"\d+( ?(-|–|to|and) ?\d+)?"

# A number is taken to be about counts unless it is plainly one of these.
_NO_COUNT = re.compile(
    "|".join(
        [
            r"(https?://|www\.)\S+|\S+@\S+",
            r"\d{4}-\d\d-\d\d(t\S+)?|\b\d\d?[-/.]\d\d?[-/.]\d{2,4}\b|\b\d\d?:\d\d(:\d\d)?\b",
            rf"\b\d\d?(st|nd|rd|th)?[ -]{_MONTH}|\b{_MONTH} \d\d?(st|nd|rd|th)?\b",
            rf"(?<![=\d,.])(?<!= )(?<!total )(?<!total: )\b{_YEAR}( ?[-–/] ?(\d\d){{1,2}}\b)?",
            r"\b(table|tab|sheet|figure|fig|note|page|section|chapter|annex|appendix|version|wave|week"
            r"|quarter|type|stage|grade|phase)s?\.? ?[a-z]?\d+([.-]\d+)*( of \d+$)?",
            rf"\b(ages?|aged|children|adults) (under |over ){_SPAN}|\b(ages?|aged) {_SPAN}|\b\d+s\b",
            rf"\b{_SPAN}[ -](years?|months?|weeks?|days?|tables?|decimal)\b",
            r"\b(nearest|multiples? of|base|per) \d+([, ]\d{3})*|\bno[ -]1\b|\b1 or more\b",
            r"^\W?\d\d?[.)\]] (?=[a-z])|\[\d\d?\]",
            r"\b(?!n\d)[a-z]+[-_]?\d\w*(\.\d+)*|\b\d+(st|nd|rd|th)\b",
        ]
    )
)
_LIMIT = re.compile(
    r"(?:(?:fewer|less|smaller|lower) than|below|under|<) ?(?P<below>\d+)\b"
    r"|(?:<=|≤|at most|up to|than or equal to) ?(?P<most>\d+)\b"
    r"|\b(?P<top>\d+) (?:or|and) (?:fewer|less|below|under)"
    r"|\b(?P<from>(?<=between )\d+(?= and )|\d+(?= ?[-–]| to )|1(?= or ))\D{1,5}(?P<to>\d+)\b"
)
_HIDING = re.compile(
    r"suppress|hid|mask|withh|redact|replac|shown|disclos|confiden|count|value|cell|^\S+ ?[=:]"
)
_NUMBER = re.compile(r"(\d{1,3}(?:[, ]\d{3})+\b|\d+)([.,]\d+)?( ?%| ?per ?cent)?")


def numbers_in(text: str) -> tuple[list[float], list[tuple[int, int]]]:
    """The numbers that could be counts or rates, and the ranges that could be those of suppressed cells.

    A rate is given as NaN, since it can bear on counts of any size.
    """
    text = re.sub(r"[a-z]+", lambda word: str(_SPELLED.get(word[0], word[0])), text.casefold().strip())
    text, ranges = _NO_COUNT.sub(" ", text), []
    if _HIDING.search(text):
        for limit in _LIMIT.finditer(text):
            most = (
                int(limit["below"]) - 1
                if limit["below"]
                else int(limit["most"] or limit["top"] or limit["to"])
            )
            ranges.append((int(limit["from"] or "zero" in text), most))
        text = _LIMIT.sub(" ", text)
    numbers = [
        float("nan") if fraction or percent else float(re.sub(r"\D", "", whole))
        for whole, fraction, percent in _NUMBER.findall(text)
    ]
    return numbers, [(least, most) for least, most in ranges if least <= most]
