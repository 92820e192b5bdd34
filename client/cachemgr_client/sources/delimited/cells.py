"""What cells look like, which tells a row of names from a row of data. No value is changed by it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

Cells = Sequence[str]

TEXT, NUMBER, NOTHING = "text", "number", ""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|[+-]\d\d:?\d\d)?"
_KINDS = {
    "missing": r"|-+|\?|\.|n/?a|#n/a|nan|null|none|nil|\\n|unknown|missing|tbd",
    "address": r"\d{1,3}(?:\.\d{1,3}){3}|[^@\s]+@[^@\s]+\.\w+|[a-z][a-z0-9]*://\S+",
    "date": rf"(?:{_DAY})(?:[ t]{_CLOCK})?",
    "time": _CLOCK,
    NUMBER: r"[-+−(]?[$€£¥]?-?(?:\d[\d.,' \xa0]*|\.\d+)(?:e[-+]?\d+)?[-)]? ?[%$€£]?",
    "truth": r"true|false",
    "digest": r"(?=.*\d)[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.IGNORECASE)
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")
_EXTENSION = re.compile(r"(?<=\w)\.[A-Za-z]\w{1,4}$")
_SENTENCE = re.compile(r"(?:\S+\s+){2,}\S*[.?!]")
_USUAL_NAMES = frozenset(
    """id name key value type kind text label tag word term description definition source target from to title
    category status column field question answer code language user item""".split()  # noqa: SIM905
)
_LONGEST_VALUE = 300


def kind_of(cell: str) -> str:
    return _kind_of(cell) if len(cell) < _LONGEST_VALUE else TEXT


@lru_cache(maxsize=4096)
def _kind_of(cell: str) -> str:
    match = _KIND.fullmatch(cell.strip())
    kind = match and match.lastgroup
    return NOTHING if kind == "missing" else kind or TEXT


def filled(row: Cells) -> int:
    return sum(map(bool, map(str.strip, row)))


def extent(row: Cells) -> int:
    """The number of cells up to the last that is filled."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def column(rows: Sequence[Cells], at: int) -> list[str]:
    return [cell for row in rows if at < len(row) and (cell := row[at].strip())]


def column_kind(rows: Sequence[Cells], at: int) -> str:
    """That of most of its values."""
    kinds = Counter(filter(None, map(kind_of, column(rows, at))))
    kind, count = kinds.most_common(1)[0] if kinds else (NOTHING, 0)
    return kind if count * 3 >= kinds.total() * 2 else TEXT


def contrasts(row: Cells, below: Sequence[Cells]) -> int:
    """How many of its cells are words over a column of numbers, dates or the like."""
    words = (at for at, cell in enumerate(row) if kind_of(cell) == TEXT)
    return sum(column_kind(below, at) not in (TEXT, NOTHING) for at in words)


def could_be_names(row: Cells, below: Sequence[Cells]) -> bool:
    return not looks_like_data(row, below)


def must_be_names(row: Cells, below: Sequence[Cells]) -> bool:
    others = [each for each in below if each != row]
    is_headed = contrasts(row, others) or _names_periods(row, others)
    return bool(is_headed) and could_be_names(row, others)


def looks_like_data(row: Cells, below: Sequence[Cells]) -> bool:
    below = [each for each in below if [cell.strip() for cell in each] != [cell.strip() for cell in row]]
    kinds = list(map(kind_of, row))
    typed = [at for at, kind in enumerate(kinds) if kind not in (TEXT, NOTHING)]
    if _names_periods(row, below):
        return False
    if not below:
        return len(typed) * 2 >= filled(row) > 0 or any(kinds[at] != NUMBER for at in typed)
    alike = [kinds[at] for at in typed if kinds[at] == column_kind(below, at)]
    if against := contrasts(row, below):
        return len(alike) - alike.count(NUMBER) >= against
    return bool(alike) or any(_is_like(cell.strip(), column(below, at)) for at, cell in enumerate(row))


def _is_like(word: str, values: list[str]) -> bool:
    """It recurs in its column, or is a code of the same form as all the others, such as ST001."""
    if not word or not values:
        return False
    form = re.sub(r"\d", "0", word)
    is_code = "00" in form and all(re.sub(r"\d", "0", value) == form for value in values)
    return is_code or (values.count(word) >= 2 and kind_of(word) == TEXT)


def resembles_its_rows(row: Cells, below: Sequence[Cells]) -> bool:
    """Weaker signs that a row of words is data. They are looked for in all the rows at hand."""
    words = [cell.strip() for cell in row]
    if any(kind_of(word) not in (TEXT, NOTHING) or word.lower() in _USUAL_NAMES for word in words):
        return False
    below = [each for each in below if [cell.strip(' "\ufeff') for cell in each[: len(words)]] != words]
    columns = [(word, Counter(column(below, at))) for at, word in enumerate(words) if word]
    # A word that stands over a few labels, and is none of them, names them.
    if contrasts(row, below[:30]) or any(0 < len(c) * 10 <= c.total() and not c[w] for w, c in columns):
        return False
    nearby = {cell.strip() for each in below[:30] for cell in each}
    return bool(columns and below) and (
        any(c[w] and (c[w] > 1 or c.total() < 30 or len(c) * 2 <= c.total()) for w, c in columns)
        or (len(columns) > 1 and all(word in nearby for word, _ in columns))
        or any(c and (end := _ending(w)) and all(_ending(v) == end for v in c) for w, c in columns)
        or all(c and all(_SENTENCE.fullmatch(v) and v[-1] == w[-1] for v in (w, *c)) for w, c in columns)
    )


def _ending(cell: str) -> str | None:
    """That of a file's name."""
    found = _EXTENSION.search(cell)
    return found[0] if found else None


def _names_periods(row: Cells, below: Sequence[Cells]) -> bool:
    """Whether all its numbers or dates are a series that names columns: years, days, or 0, 1, 2."""
    typed = {at: cell.strip() for at, cell in enumerate(row) if kind_of(cell) not in (TEXT, NOTHING)}
    cells, values = list(typed.values()), [value for at in typed for value in column(below, at)]
    if not typed or len(set(cells)) < len(cells):
        return False
    if all(kind_of(cell) in ("date", "time") for cell in cells):
        return (bool(values) or len(cells) > 2) and all(
            kind_of(value) not in ("date", "time") for value in values
        )
    if not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    steps = {int(second) - int(first) for first, second in pairwise(cells)}
    if all(map(_YEAR.fullmatch, cells)):
        if len(cells) == 1:  # it may as well be a price
            return not any(value.isdigit() and len(value) in (3, 4) for value in values)
        is_ordered = min(steps) > 0 or max(steps) < 0
        return is_ordered and not (values and all(map(_YEAR.fullmatch, values)))
    if len(steps) > 1 or not values:
        return False
    if cells[0] == "0" and steps <= {1} and not row[0].strip():  # pandas, with its index
        return True
    return (len(cells) > 2 or cells == ["0", "1"]) and not any(
        value.lstrip("-").isdigit() for value in values
    )
