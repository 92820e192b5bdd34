"""Parquet files. Their bytes depend on the rows alone, and not on how the rows were batched."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.extras import require
from cachemgr_client.outputs.output import Batches, PathName
from cachemgr_client.outputs.partitions import Backlog, TableOutput
from cachemgr_client.outputs.rows import Rows
from cachemgr_client.outputs.staged import Staged, writing
from cachemgr_client.sources.names import suffixes
from cachemgr_client.sources.tables.hive import TYPES_KEY, type_name

_HELD_BYTES = 16 << 20
_UNIT_ROWS = 256
_GROUP_ROWS, _GROUP_BYTES = 1 << 16, 32 << 20


class ParquetOutput(TableOutput):
    name = "write_parquet"
    formats = ("parquet",)

    def __init__(self, path: PathName, partition_by: str | Iterable[str] | None = ()) -> None:
        super().__init__(path, partition_by)
        require("pyarrow", self.name, load=False)

    def _name_fault(self) -> str | None:
        suffix, compression = suffixes(self.path)
        if suffix == "txt":
            return "names a text file. Use write_text, or another name."
        if fault := super()._name_fault():
            return fault
        return (
            "names a compressed file, but Parquet compresses itself. End it in .parquet."
            if compression
            else None
        )

    def _write(self, batches: Batches, staged: Staged) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        from cachemgr_client.outputs.columns import Columns

        columns = Columns(self.name)
        held: list[tuple[Any, dict[str, list[int]]]] = []
        size = 0
        with Backlog(staged) as backlog:
            for rows in map(Rows(self.name).of, batches):
                held.append((table := columns.table(rows), self._folders(rows)))
                if (size := size + table.nbytes + 40 * len(rows)) > _HELD_BYTES:
                    _set_aside(held, columns, backlog)
                    held, size = [], 0
            _set_aside(held, columns, backlog)
            schema = self._file_schema(columns.schema(), has_rows=bool(backlog.chunks))
            for folder, member in self._members(backlog.chunks, "parquet", staged):
                chunks = (pa.ipc.open_stream(chunk).read_all() for chunk in backlog.read(folder))
                with writing(self.path):
                    with pq.ParquetWriter(staged.draft(member), schema, compression="zstd") as writer:
                        for group in _row_groups(columns.widened(chunk, schema) for chunk in chunks):
                            writer.write_table(group)
                    staged.place(member)

    def _file_schema(self, schema: Any, *, has_rows: bool) -> Any:
        """As in Hive, a partition's columns are in the names of its folders only."""
        import pyarrow as pa

        own = pa.schema([field for field in schema if field.name not in self.partition_by])
        if has_rows and not own.names:
            besides = " besides those of partition_by" if self.partition_by else ""
            raise InputError(f"write_parquet needs a column{besides}, and the records have none.")
        if not self.partition_by:
            return own
        in_folders = {
            field.name: type_name(field.type) for field in schema if field.name in self.partition_by
        }
        return own.with_metadata({TYPES_KEY: json.dumps(in_folders)})


def _set_aside(held: list[tuple[Any, dict[str, list[int]]]], columns: Any, backlog: Backlog) -> None:
    """Many batches at once, or each of many partitions would get chunks of a row or two."""
    import pyarrow as pa

    if not held:
        return
    schema = pa.schema(columns.types or {"": pa.null()})
    whole = pa.concat_tables(columns.widened(table, schema) for table, _ in held).combine_chunks()
    positions: dict[str, list[int]] = defaultdict(list)
    start = 0
    for table, folders in held:
        for folder, rows in folders.items():
            positions[folder] += [start + row for row in rows]
        start += len(table)
    for folder, rows in positions.items():
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            writer.write_table(whole if len(positions) == 1 else whole.take(rows))
        backlog.add(folder, sink.getvalue())


def _row_groups(tables: Iterable[Any]) -> Iterator[Any]:
    import pyarrow as pa

    pending, rows, size = None, 0, 0
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= rows + _UNIT_ROWS:
            # Unlike `nbytes`, this owes nothing to the buffers that the rows came in.
            unit = pending.slice(rows, _UNIT_ROWS).combine_chunks().to_batches()
            size += sum(map(pa.ipc.get_record_batch_size, unit))
            rows += _UNIT_ROWS
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                yield pending.slice(0, rows).combine_chunks()
                pending, rows, size = pending.slice(rows), 0, 0
    if pending is not None and len(pending):
        yield pending.combine_chunks()
