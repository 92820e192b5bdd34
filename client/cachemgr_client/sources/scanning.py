"""From files to their splits: recalled where a file is unchanged, and scanned where it is not."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, repeat
from typing import Any

import msgpack

from cachemgr.cache import Memo
from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.file_digests import fresh_status, is_settled, stamp_of, write_back
from cachemgr_client.sources import remote
from cachemgr_client.sources.content import Spool
from cachemgr_client.sources.paths import describe
from cachemgr_client.sources.source import Source
from cachemgr_client.sources.split import InputFile, Scan, Split
from cachemgr_client.sources.threads import LOCAL_THREADS, REMOTE_THREADS, map_in_threads

Mapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
_Task = tuple[InputFile, Scan | None]

# Rises with any change to where cuts fall or to the fields of `Scan`.
_SCAN_FORMAT = 2
_THREADED_FILE_SIZE = 1 << 18
_GROUP_SIZE, _GROUP_FILES = 32 << 20, 256


def scan_files(
    source: Source,
    files: Sequence[InputFile],
    memo: Memo | None,
    *,
    spool: str,
    mapper: Mapper | None = None,
    fresh: bool = False,
) -> list[list[Split]]:
    """Each file's splits. `mapper` scans on other hosts; `fresh` recalls nothing, and corrects the memo."""
    if not source.paths:
        return list(map(source.held_splits, files))
    method = digest_of("scan", _SCAN_FORMAT, source.name, source.scan_options, source.split_size)
    keys = (
        [digest_of(method, file.location, file.path, file.fields) for file in files]
        if memo is not None
        else []
    )
    entries = memo.get(keys) if memo is not None and not fresh else [None] * len(files)
    earlier = [_unpack(entry) if entry else None for entry in entries]
    scans = {
        index: scan
        for index, (file, scan) in enumerate(zip(files, earlier, strict=True))
        if scan and scan.stamp and scan.stamp == file.stamp
    }

    if missing := [index for index in range(len(files)) if index not in scans]:
        tasks = [(files[index], earlier[index]) for index in missing]
        if mapper is None:
            found = _scan_group(source, Spool(spool), tasks)
        else:
            groups = mapper(partial(_scan_group, source, None), _grouped(tasks))
            found = [scan for group in groups for scan in group]
        scans.update(zip(missing, found, strict=True))
        if memo is not None:
            # Without a stamp, a scan still says where to rehash.
            news = {
                keys[index]: msgpack.packb(scan, unicode_errors="surrogatepass")
                for index, scan in zip(missing, found, strict=True)
                if scan != earlier[index] and (scan.stamp or len(scan.sizes) > 1 or fresh)
            }
            if news:
                memo.put(news)
    return [_splits(file, scans[index], spool) for index, file in enumerate(files)]


def _unpack(entry: bytes) -> Scan | None:
    try:
        scan = Scan(*msgpack.unpackb(entry, use_list=False, unicode_errors="surrogatepass"))
        return scan if len(scan.sizes) == len(scan.origins) else None
    except (ValueError, TypeError):
        return None


def _splits(file: InputFile, scan: Scan, spool: str) -> list[Split]:
    end = scan.start + sum(scan.sizes)
    offsets = accumulate(scan.sizes, initial=scan.start)
    stamp = scan.stamp
    layouts = (scan.layout + place for place in scan.places) if scan.places else repeat(scan.layout)
    return [
        Split(
            origin,
            file.path,
            offset,
            size,
            file.location,
            stamp,
            layout,
            offset + size == end,
            spool,
            b"",
            scan.is_sequential,
        )
        for origin, size, offset, layout in zip(scan.origins, scan.sizes, offsets, layouts, strict=False)
    ]


def _grouped(tasks: list[_Task]) -> list[list[_Task]]:
    """Small files share a trip to the cluster."""
    groups: list[list[_Task]] = []
    size = _GROUP_SIZE
    for task in tasks:
        if size >= _GROUP_SIZE or len(groups[-1]) == _GROUP_FILES:
            groups.append([])
            size = 0
        groups[-1].append(task)
        size += task[0].size
    return groups


def _scan_group(source: Source, spool: Spool | None, tasks: list[_Task]) -> list[Scan]:
    if any(remote.is_url(file.location) for file, _ in tasks):
        threads = REMOTE_THREADS
    else:  # on small files, threads only contend for the GIL
        is_large = sum(file.size for file, _ in tasks) >= _THREADED_FILE_SIZE * len(tasks)
        threads = LOCAL_THREADS if is_large else 1
    return map_in_threads(partial(_scan_file, source, spool), tasks, threads)


def _scan_file(source: Source, spool: Spool | None, task: _Task) -> Scan:
    file, earlier = task
    try:
        if remote.is_url(file.location):
            scan = source.scan(file, earlier, spool)
            # An object that is replaced during the scan, and later restored, gets its old ETag back.
            is_trusted = file.stamp and remote.current_stamp(file.location) == file.stamp
            return scan._replace(stamp=file.stamp if is_trusted else "")
        now = time.time()
        status = fresh_status(file.location)
        if settled := is_settled(status, now):
            write_back(file.location)
        scan = source.scan(file, earlier, spool)
        # The path may have led elsewhere meanwhile, through a link, leaving this file's stamp as it was.
        is_trusted = settled and stamp_of(fresh_status(file.location)) == stamp_of(status)
        return scan._replace(stamp=stamp_of(status)) if is_trusted else scan
    except OSError as error:
        raise InputError(describe(file.path, error)) from error
