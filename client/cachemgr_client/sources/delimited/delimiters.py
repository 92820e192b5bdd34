"""Which delimiter a header has, and whether the rows below agree with it."""

import re
from collections import Counter

from cachemgr_client.sources.decoding import BadLineError
from cachemgr_client.sources.delimited.dialect import DELIMITERS, Dialect, literal
from cachemgr_client.sources.delimited.sample import sample_rows

QUOTED_NAME = re.compile(r'(?:^|(?<=[,;\t|])) *"(?:[^"]|"")*+"')


def find_delimiter(header: str, sample: str, sample_line: int, dialect: Dialect) -> str:
    """The one that the header holds. The rows below settle a choice between several, and expose a title."""
    unquoted = QUOTED_NAME.sub("", header)
    present = [delimiter for delimiter in DELIMITERS if delimiter in unquoted]
    if len(present) == 1 and present[0] in re.split(r"[\r\n]", sample.lstrip(), maxsplit=1)[0]:
        return present[0]

    widths = {
        delimiter: _row_widths(sample, dialect._replace(delimiter=delimiter, padded=True))
        for delimiter in DELIMITERS
    }
    fits = {each: list(widths[each].values()).count(unquoted.count(each) + 1) for each in present}
    best = [delimiter for delimiter in present if fits[delimiter] == max(fits.values())]
    if len(best) > 1 and sample.strip():
        options = " or ".join(f"delimiter={literal(delimiter)}" for delimiter in best)
        raise BadLineError(
            f"the header can be split in more than one way. Pass {options}, or skip_rows if this is a title."
        )
    chosen = best[0] if best else ","
    for other, rows in widths.items():
        width, count = Counter(rows.values()).most_common(1)[0] if rows else (0, 0)
        if other not in present and width > 1 and count * 2 > len(rows) and count > fits.get(chosen, 0):
            above = sample_line + next(line for line in rows if rows[line] == width)
            own = ";" if other == chosen else chosen  # a lone column that holds commas
            raise BadLineError(
                f"this line has no {literal(other)}, but line {above + 1} has {width} fields separated "
                f"by it. If a title stands above the header, pass skip_rows={above}. "
                f"If this line is the header, pass delimiter={literal(own)}."
            )
    return chosen


def refuse_title(header: Dialect, sample: str, sample_line: int) -> None:
    """A title may hold the delimiter too: as a spreadsheet's padding, or as the commas of a sentence."""
    rows = [(row.line, row.cells) for row in sample_rows(sample, header)]
    names = len(header.names)
    wider = [line for line, row in rows if "".join(row[names:]).strip()]
    is_sentence = header.padded and header.delimiter + " " not in sample
    if len(wider) > max(1, len(rows) // 2):
        above, _ = max(rows, key=lambda entry: sum(map(bool, entry[1])))
    elif is_sentence and len(rows) > 1 and all(len(row) < names for _, row in rows):
        above = next(line for line, row in rows if len(row) == len(rows[-1][1]))
    else:
        return
    raise BadLineError(
        f"this line names {names} column{'s' * (names != 1)}, but line {sample_line + above + 1} "
        f"has {len(dict(rows)[above])} fields. If a title stands above the header, pass "
        f"skip_rows={sample_line + above}. If this line is the header, name every column, quote each field "
        f"that holds {literal(header.delimiter)}, and pass delimiter={literal(header.delimiter)}."
    )


def _row_widths(sample: str, dialect: Dialect) -> dict[int, int]:
    return {row.line: len(row.cells) for row in sample_rows(sample, dialect)}
