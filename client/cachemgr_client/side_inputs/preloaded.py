"""Files that were opened or loaded before a step, which uses them without opening anything."""

import dis
import functools
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from cachemgr_client import early_reads
from cachemgr_client.file_digests import stamp_of
from cachemgr_client.side_inputs import callers, holders, places, probes
from cachemgr_client.side_inputs.native.reach import packages_of
from cachemgr_client.side_inputs.watch import Watch


def enter_preloaded(watch: Watch) -> None:
    for path, status in (*_in_memory(watch), *_open_files(watch)):
        name = places.portable(path)
        is_counted = (probes.FILE, name) in watch.shared.findings.digests
        if is_counted or places.is_noise(path) or not os.path.isfile(path):  # one that has gone was temporary
            continue
        if stamp_of(os.stat(path)) != stamp_of(status):
            watch.shared.findings.unstorable = holders.changed_since_loaded(name)
        elif not watch.is_exempt(probes.FILE, name):
            watch.shared.findings.add([watch.shared.look(probes.FILE, name)])


def _in_memory(watch: Watch) -> Iterator[tuple[str, os.stat_result]]:
    if not early_reads.files:
        return
    owners: list[CodeType | str] = [code for code, keeps in watch.holders.items() if keeps]
    owners += {name for code in watch.holders for name in packages_of(code) if holders.may_cache(name)}
    loaded = [pair for owner in owners for pair in list(early_reads.files.get(owner, {}).items())]
    if loaded:
        # What the step itself has read is counted already, and record by record.
        seen = {os.path.abspath(side.name) for side in holders.remembered(watch.holders)}
        yield from (pair for pair in loaded if pair[0] not in seen)


def _open_files(watch: Watch) -> Iterator[tuple[str, os.stat_result]]:
    """A global file, archive or reader can only be in a step that ignores it, or it would run uncached."""
    for code in watch.holders:
        for name in _names_of_files(code):
            for file in _files_in(callers.globals_of(code.co_filename).get(name)):
                with suppress(OSError, ValueError, AttributeError, TypeError):  # closed, or not on disk
                    if file.readable() and not file.writable():
                        yield os.path.abspath(file.name), os.fstat(file.fileno())


@functools.lru_cache(maxsize=4096)
def _names_of_files(code: CodeType) -> list[str]:
    known = callers.globals_of(code.co_filename)
    found = {name for name in callers.names_in(code) if _files_in(known.get(name))}
    return [name for name in found if _loads_global(code, name)]


def _loads_global(code: CodeType, name: str) -> bool:
    """The name may be only an attribute's."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    steps = dis.get_instructions(code)
    return any((step.opname, step.argval) == ("LOAD_GLOBAL", name) for step in steps) or any(
        _loads_global(each, name) for each in inner
    )


def _files_in(value: object) -> list[Any]:
    parts = [value]
    if not issubclass(type(value), type | ModuleType):
        with suppress(AttributeError, TypeError):
            parts += object.__getattribute__(value, "__dict__").values()
    return [part for part in parts if issubclass(type(part), io.IOBase)]
