"""Databases that were opened before the step. Their libraries may answer from memory, and touch nothing."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from cachemgr_client.side_inputs.holders import Holders
from cachemgr_client.side_inputs.native import reach

# By library: where its files have their mark, and the mark.
_FORMATS = {"duckdb": (8, b"DUCK"), "h5py": (1, b"HDF"), "tables": (1, b"HDF"), "netCDF4": (1, b"HDF")}


def open_databases(holders: Holders) -> Iterator[str]:
    """Those that the code may use: through a name that it ignores, or DuckDB's default connection."""
    libraries = _FORMATS.keys() & sys.modules.keys()
    if libraries and not any(holders.values()):
        libraries &= {"duckdb"} & {name for code in holders for name in reach.packages_of(code)}
    marks = {_FORMATS[name] for name in libraries}
    for number in os.listdir("/proc/self/fd") if marks else ():
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(int(number)).st_mode):
                head = os.pread(int(number), 16, 0)
                if any(head.startswith(mark, offset) for offset, mark in marks):
                    yield (path := os.readlink(f"/proc/self/fd/{number}"))
                    if head.startswith(b"DUCK", 8):
                        yield path + ".wal"
