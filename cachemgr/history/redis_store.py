"""Runs in Redis, for the servers that share it. A run is listed under each filter that selects it."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import Any

import redis

from cachemgr.digests import digest_of
from cachemgr.errors import UnavailableError
from cachemgr.history.store import MAX_CHANGES, Batch, Recorded
from cachemgr.index.redis_script import BATCH, NAMESPACE, batches
from cachemgr.records import pack, pack_run, readable_runs, text_bytes, unpack
from cachemgr.run_record import MAX_RUNS, RunRecord


def _list_name(job: str | None, writer: str | None) -> str:
    return "all" if job is None and writer is None else digest_of("runs", job, writer)[:32]


def _row(run: RunRecord) -> tuple[bytes, float, str, bytes]:
    lists = " ".join(_list_name(job, writer) for job in (None, run.job) for writer in (None, run.writer))
    return text_bytes(run.id), run.started, lists, pack_run(run)


def _batch(ids: list[bytes], records: list[bytes | None], after: list[Any]) -> Batch:
    return Batch(list(zip(ids, records, strict=True)), pack(after))


class RedisRunStore:
    def __init__(self, client: redis.Redis, max_runs: int = MAX_RUNS) -> None:
        self._limits = max_runs, MAX_CHANGES
        self._script = client.register_script(files(__package__).joinpath("redis.lua").read_text())

    def _call(self, function: str, *arguments: Any) -> Any:
        try:
            return self._script(args=(f"{NAMESPACE}runs", function, *arguments))
        except redis.RedisError as error:
            raise UnavailableError(f"cannot use Redis: {error}") from None

    def record(self, runs: Sequence[RunRecord]) -> Recorded:
        parts = [
            Recorded(*self._call("record", *self._limits, *chain.from_iterable(map(_row, batch))))
            for batch in batches(runs)
        ]
        return Recorded(sum(part.new for part in parts), parts[0].changes_before, parts[-1].changes_after)

    def runs(
        self, job: str | None, writer: str | None, since: float | None, limit: int | None
    ) -> list[RunRecord]:
        name, start = _list_name(job, writer), "-inf" if since is None else since
        limit = MAX_RUNS if limit is None else limit
        records: list[bytes] = []
        for offset in range(0, limit, BATCH):
            page = self._call("runs", name, start, offset, min(BATCH, limit - offset))
            records += page
            if len(page) < BATCH:
                break
        # A run recorded between two pages shifts the second, which then repeats one.
        return readable_runs(dict.fromkeys(records))

    def get(self, ids: Sequence[bytes]) -> list[RunRecord]:
        return readable_runs(
            record for batch in batches(ids) for record in self._call("get", *batch) if record
        )

    def mark(self) -> bytes:
        return pack(self._call("mark"))

    def changes(self, mark: bytes, limit: int) -> Batch | None:
        answer = self._call("changes", *unpack(mark), limit)
        return _batch(*answer) if answer else None

    def scan(self, after: bytes, limit: int) -> Batch:
        return _batch(*self._call("scan", limit, *(unpack(after) if after else ())))
