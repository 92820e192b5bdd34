"""Which line ends of a CSV file end a record, by the rules of Python's `csv` module."""

import re

from cachemgr_client.sources.cutting import line_end

_QUOTED = re.compile(rb'"[^"]*+(?:""[^"]*+)*+"')
_QUOTES_TO_TRY = 64


class CsvRecordEnd:
    """A quote opens a field only at the field's start, so counting quotes would trip on `5" disk`."""

    def __init__(self, delimiters: tuple[bytes, ...], *, padded: bool) -> None:
        self._separators = (*delimiters, b"\n", b"\r")
        self._padded = padded

    def __call__(self, data: bytes, start: int, position: int) -> int | None:
        outside = self._known_outside(data, start, position)
        end = line_end(data, start, position)
        while end is not None and (quote := data.find(b'"', outside, end)) >= 0:
            if not self._opens_field(data, start, quote):
                outside = quote + 1
            elif field := _QUOTED.match(data, quote):
                outside = field.end()
                if outside >= end:
                    end = line_end(data, start, outside)
            else:
                return None
        return end

    def _opens_field(self, data: bytes, start: int, quote: int) -> bool:
        while self._padded and data.endswith(b" ", start, quote):
            quote -= 1
        return quote == start or data.endswith(self._separators, start, quote)

    def _known_outside(self, data: bytes, start: int, position: int) -> int:
        """A nearby place that is outside quotes, which saves following them from the split's start.

        A lone quote that cannot open a field either closes one or is literal.
        """
        for _ in range(_QUOTES_TO_TRY):
            position = data.rfind(b'"', start, position)
            if position <= start:
                break
            is_lone = data[position - 1 : position + 2].count(b'"') == 1
            if is_lone and not self._opens_field(data, start, position):
                return position + 1
        return start


class EscapedRecordEnd:
    """Any byte may be escaped, so it follows the records from the split's start."""

    def __init__(self, delimiters: tuple[bytes, ...], escape: bytes, *, padded: bool, quoted: bool) -> None:
        parts = {b"d": b"|".join(map(re.escape, delimiters)) or b"(?!)", b"e": re.escape(escape)}
        field = rb"(?:%(e)b.|(?!%(d)b)[^\r\n%(e)b])*+" % parts
        if quoted:
            field = rb'(?:"(?:[^"%(e)b]++|%(e)b.|"")*+"|(?!"))' % parts + field
        field = b" *+" * padded + field
        self._record = re.compile(
            rb"%b(?:(?:%b)%b)*+(?:\r?\n|\r(?=.))" % (field, parts[b"d"], field), re.DOTALL
        )

    def __call__(self, data: bytes, start: int, position: int) -> int | None:
        while start <= position:
            if (record := self._record.match(data, start)) is None:
                return None
            start = record.end()
        return start
