"""Cuts of a local file that a scan need not find one after another.

A split depends only on the bytes from its start on, so a scan that arrives at a known start takes it over.
"""

from collections.abc import Callable
from contextlib import closing
from itertools import accumulate

from cachemgr_client.sources import content
from cachemgr_client.sources.cutting import RecordEnd, next_split, reach
from cachemgr_client.sources.decoding import BadLineError
from cachemgr_client.sources.split import InputFile, Scan, has_origin
from cachemgr_client.sources.threads import LOCAL_THREADS, map_in_threads
from cachemgr_client.sources.window import Window

Cuts = dict[int, tuple[int, str]]
"""By the offset of a split that is not the file's last: its size and origin."""

_THREADED_SPLIT_SIZE = 1 << 18
_SPLITS_A_THREAD = 8
_LINE_BYTES = 1 << 14


def cuts_that_stand(location: str, earlier: Scan, split_size: int) -> Cuts:
    """The splits of an earlier scan that a new one would begin with. Hashing costs less than cutting."""
    offsets = list(accumulate(earlier.sizes, initial=earlier.start))
    changed = [len(earlier.sizes)]

    def rehash(index: int) -> None:
        if index < min(changed):
            data = content.read_range(location, offsets[index], earlier.sizes[index])
            if not has_origin(data, earlier.layout, earlier.origins[index]):
                changed.append(index)

    threads = LOCAL_THREADS if split_size >= _THREADED_SPLIT_SIZE else 1
    map_in_threads(rehash, range(len(earlier.sizes)), threads)
    # A cut was chosen from bytes beyond it, so it stands only if those are unchanged too.
    unchanged = min(changed)
    last_start = offsets[unchanged] - reach(split_size)
    standing = (index for index in range(unchanged - 1) if offsets[index] <= last_start)
    return {offsets[index]: (earlier.sizes[index], earlier.origins[index]) for index in standing}


def cuts_ahead(
    file: InputFile, start: int, split_size: int, record_end: RecordEnd, origin: Callable[[memoryview], str]
) -> Cuts:
    """Threads cut from offsets picked blindly. Their cuts meet the true ones within a few splits."""
    threads = min(LOCAL_THREADS, (file.size - start) // (_SPLITS_A_THREAD * split_size))
    if threads < 2 or split_size < _THREADED_SPLIT_SIZE:
        return {}
    share = (file.size - start) // threads
    cuts: Cuts = {}

    def cut_share(offset: int) -> None:
        stop = offset + share
        while offset < stop:
            # One read for each split: joining smaller blocks would copy them, under the GIL.
            blocks = content.local_blocks(file.location, offset, reach(split_size) + _LINE_BYTES)
            with closing(Window(blocks)) as window:
                try:
                    data = next_split(window, split_size, record_end)
                except BadLineError:  # An artefact of the blind start, or else the scan meets it again.
                    return
                if data is None or not window.fill(1):
                    return
            cuts[offset] = (len(data), origin(data))
            offset += len(data)

    map_in_threads(cut_share, range(start, start + threads * share, share), threads)
    return cuts
