"""CSV files, with a column for every field that any record has."""

import csv
import marshal
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.outputs.output import Batches, PathName
from cachemgr_client.outputs.partitions import Backlog, TableOutput
from cachemgr_client.outputs.rows import Row, Rows, column_of, names_in, naming
from cachemgr_client.outputs.staged import Staged
from cachemgr_client.outputs.values import cell_text
from cachemgr_client.sources.names import suffixes

# What a spreadsheet would evaluate. A signed number, or a dash alone, computes nothing.
_FORMULA = re.compile(r"(?! *[+-](?:[0-9.,]+(?:[eE][+-]?[0-9]+)?%?|inf|-*) *\Z)(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_HELD_CHARACTERS = 4 << 20


class CsvOutput(TableOutput):
    """A partition's file keeps the columns of `partition_by`, as few CSV readers look at folders."""

    name = "write_csv"
    formats = ("csv",)

    def __init__(
        self,
        path: PathName,
        partition_by: str | Iterable[str] | None = (),
        escape_formulas: bool = True,
        delimiter: str | None = None,
    ) -> None:
        super().__init__(path, partition_by)
        if delimiter is None:
            delimiter = "\t" if suffixes(self.path)[0] == "tsv" else ","
        if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
            raise InputError(f'delimiter={delimiter!r} is not one character such as ",", ";" or "\\t".')
        self._delimiter = delimiter
        self._escapes = escape_formulas

    def _write(self, batches: Batches, staged: Staged) -> None:
        names: dict[str, None] = {}
        held: defaultdict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        size = 0
        with Backlog(staged) as backlog:

            def set_aside() -> None:
                while held:
                    folder, runs = held.popitem()
                    backlog.add(folder, marshal.dumps(runs))

            for rows in map(Rows(self.name).of, batches):
                names |= dict.fromkeys(names_in(rows))
                lines = self._lines(zip(*(self._cells(rows, name) for name in names), strict=True))
                lines = lines or ['""'] * len(rows)  # no record has had a field yet
                for folder, positions in self._folders(rows).items():
                    held[folder].append((len(names) or 1, [lines[position] for position in positions]))
                if (size := size + sum(map(len, lines)) + 64 * len(lines)) > _HELD_CHARACTERS:
                    set_aside()
                    size = 0
            set_aside()
            compression = suffixes(self.path)[1]
            suffix = f"csv.{compression}" if compression else "csv"
            for folder, member in self._members(backlog.chunks, suffix, staged):
                staged.write(member, self._blocks(list(names), backlog.read(folder)), compression)

    def _cells(self, rows: list[Row], name: str) -> list[Any]:
        values = column_of(rows, name)
        kinds = set(map(type, values))
        if kinds <= {int, bool, type(None)}:
            return values
        if kinds != {str}:
            with naming(self.name, name):
                values = list(map(cell_text, values))
        return values if kinds == {float} else self._escaped(values)

    def _escaped(self, cells: list[str]) -> list[str]:
        if self._escapes and any(map(_FORMULA.match, cells)):
            return ["'" + cell if _FORMULA.match(cell) else cell for cell in cells]
        return cells

    def _lines(self, rows: Iterable[Iterable[Any]]) -> list[str]:
        lines: list[str] = []
        # With this ending, every Python quotes a cell that holds a CR or an LF.
        sink = SimpleNamespace(write=lines.append)
        csv.writer(sink, delimiter=self._delimiter, lineterminator="\r\n").writerows(rows)
        return [line[:-2] for line in lines]

    def _blocks(self, names: list[str], chunks: Iterator[bytes]) -> Iterator[bytes]:
        if not names:
            return
        yield _encoded(self._lines([self._escaped(names)])[0] + "\n")
        for chunk in chunks:
            for width, lines in marshal.loads(chunk):
                padding = self._delimiter * (len(names) - width)
                if width == 1 and padding:  # the quotes only told a lone empty cell from a blank line
                    lines = ["" if line == '""' else line for line in lines]
                yield _encoded(f"{padding}\n".join([*lines, ""]))


def _encoded(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise InputError(
            f"write_csv cannot write {text[error.start]!r}, half of a surrogate pair, as UTF-8. "
            "Use write_jsonl, which escapes it."
        ) from None
