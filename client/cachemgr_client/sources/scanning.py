"""From files to their splits: recalled where a file is unchanged, and scanned where it is not."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, repeat
from typing import Any, NamedTuple, TypeVar

import msgpack

from cachemgr.cache import Memo
from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.file_digests import fresh_status, is_settled, stamp_of, write_back
from cachemgr_client.sources import remote
from cachemgr_client.sources.content import Spool
from cachemgr_client.sources.known_cuts import Cuts
from cachemgr_client.sources.lines import LineSource
from cachemgr_client.sources.names import suffixes
from cachemgr_client.sources.paths import describe
from cachemgr_client.sources.source import Source
from cachemgr_client.sources.split import InputFile, Scan, Split
from cachemgr_client.sources.threads import LOCAL_THREADS, REMOTE_THREADS, map_in_threads

Mapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
T = TypeVar("T")

# Rises with any change to where cuts fall or to the fields of `Scan`.
_SCAN_FORMAT = 2
_THREADED_FILE_SIZE = 1 << 18
_GROUP_SIZE, _GROUP_FILES = 32 << 20, 256
# A share of a file runs on into the next, so that their cuts have usually met by its end.
_SHARE_SPLITS, _OVERLAP_SPLITS, _MOST_SHARES = 64, 4, 1024


class _Share(NamedTuple):
    cuts: Cuts
    stamp: str


class _Task(NamedTuple):
    file: InputFile
    earlier: Scan | None
    shares: Sequence[_Share] = ()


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
        tasks = [_Task(files[index], earlier[index]) for index in missing]
        if mapper is None:
            found = _scan_group(source, Spool(spool) if spool else None, tasks)
        else:
            groups = mapper(partial(_scan_group, source, None), _grouped(_with_shares(source, tasks, mapper)))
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


def _with_shares(source: Source, tasks: list[_Task], mapper: Mapper) -> list[_Task]:
    """Several hosts cut a large file, each from an offset picked blindly. Its scan then only links them."""
    if not (isinstance(source, LineSource) and source.cuts_blindly):
        return tasks
    least, overlap = max(_SHARE_SPLITS * source.split_size, _GROUP_SIZE), _OVERLAP_SPLITS * source.split_size
    spans = []
    for file in dict.fromkeys(task.file for task in tasks):
        count, is_compressed = min(file.size // least, _MOST_SHARES), suffixes(file.path)[1]
        if count > 1 and not is_compressed:
            size = file.size // count
            spans += [(file, n * size, (n + 1) * size + overlap) for n in range(count)]
    shares: dict[InputFile, list[_Share]] = {}
    for span, share in zip(spans, mapper(partial(_cut_share, source), spans), strict=True):
        shares.setdefault(span[0], []).append(share)
    return [task._replace(shares=shares.get(task.file, ())) for task in tasks]


def _cut_share(source: LineSource, span: tuple[InputFile, int, int]) -> _Share:
    return _Share(*_stamped(span[0], partial(source.cuts_within, *span)))


def _grouped(tasks: list[_Task]) -> list[list[_Task]]:
    """Small files share a trip to the cluster."""
    groups: list[list[_Task]] = []
    size = _GROUP_SIZE
    for task in tasks:
        if size >= _GROUP_SIZE or len(groups[-1]) == _GROUP_FILES:
            groups.append([])
            size = 0
        groups[-1].append(task)
        size += task.file.size
    return groups


def _scan_group(source: Source, spool: Spool | None, tasks: list[_Task]) -> list[Scan]:
    if any(remote.is_url(task.file.location) for task in tasks):
        threads = REMOTE_THREADS
    else:  # on small files, threads only contend for the GIL
        is_large = sum(task.file.size for task in tasks) >= _THREADED_FILE_SIZE * len(tasks)
        threads = LOCAL_THREADS if is_large else 1
    return map_in_threads(partial(_scan_file, source, spool), tasks, threads)


def _scan_file(source: Source, spool: Spool | None, task: _Task) -> Scan:
    read = partial(source.scan, task.file, task.earlier, spool)
    if ahead := {offset: cut for share in task.shares for offset, cut in share.cuts.items()}:
        read = partial(read, ahead=ahead)
    scan, stamp = _stamped(task.file, read)
    # A local stamp begins with the number of the device, which differs between the hosts that mount it.
    version = stamp.partition(":")[2]
    is_one_file = all(share.stamp.partition(":")[2] == version for share in task.shares if share.cuts)
    return scan._replace(stamp=stamp if is_one_file else "")


def _stamped(file: InputFile, read: Callable[[], T]) -> tuple[T, str]:
    """With the stamp of what was read, which is empty unless any change must alter it."""
    try:
        if remote.is_url(file.location):
            found = read()
            # An object that is replaced during the scan, and later restored, gets its old ETag back.
            is_trusted = file.stamp and remote.current_stamp(file.location) == file.stamp
            return found, file.stamp if is_trusted else ""
        now = time.time()
        status = fresh_status(file.location)
        if settled := is_settled(status, now):
            write_back(file.location)
        found = read()
        # The path may have led elsewhere meanwhile, through a link, leaving this file's stamp as it was.
        is_trusted = settled and stamp_of(fresh_status(file.location)) == stamp_of(status)
        return found, stamp_of(status) if is_trusted else ""
    except OSError as error:
        raise InputError(describe(file.path, error)) from error
