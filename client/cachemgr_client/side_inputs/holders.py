"""What may still be in memory from an earlier task: a later one uses it without opening anything.

A `functools.cache` function can be emptied when its file changes. A cached property, an ignored memo,
a module or a library's own cache cannot, so what it read counts for the rest of the process.
"""

import dis
import sys
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import field
from functools import lru_cache
from types import CodeType, FrameType

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.side_inputs import callers, file_probes, probes

# The code of the user's functions that an operation reaches, and whether each may keep what it reads.
Holders = Mapping[CodeType, bool]

# What is loaded once comes early. Past this many, the place reads a file for each record.
MAX_REMEMBERED = 64
_CACHING_STANDARD = frozenset({"linecache", "gettext", "mimetypes"})
_PLAIN_READERS = frozenset(
    """numpy pandas scipy pyarrow polars PIL imageio skimage cv2 torch joblib fsspec smart_open openpyxl xlrd
    yaml toml dotenv lxml bs4 docx pypdf PyPDF2 pdfplumber pdfminer fitz pymupdf
    soundfile zstandard duckdb h5py tables sklearn matplotlib tqdm openai anthropic requests httpx""".split()  # noqa: SIM905
)


@quick_dataclass(eq=False)
class Site:
    """A place in the user's code whose reads may stay in memory.

    A record that reads here has taken nothing from memory, so it depends on its own file alone.
    That is not so for a record that reads nothing here, or where one record can pass here twice.
    """

    repeats: bool
    digests: dict[tuple[str, str], str] = field(default_factory=dict)
    filling: object = None
    """The last instance whose cached property began under the limit. All that it reads counts."""

    def remember(self, side: SideInput, owner: object = None) -> None:
        has_room = len(self.digests) < MAX_REMEMBERED
        if owner is not None and has_room:
            self.filling = owner
        if (
            has_room
            or (owner is not None and self.filling is owner)
            or (side.kind, side.name) in self.digests
        ):
            self.digests[side.kind, side.name] = side.digest


_sites: dict[CodeType, dict[Hashable, Site]] = {}


class Stack:
    """Where a read was made. It is looked through once, though a recursion has an observer at each level."""

    def __init__(self, caller: FrameType | None) -> None:
        self.caller = caller
        self._by_kind: dict[str, dict[tuple[CodeType, bool], FrameType]] = {}

    def remember(self, holders: Holders, side: SideInput) -> list[Site]:
        """Enter a read at its site, if something on the stack may keep it."""
        if side.kind not in self._by_kind:
            self._by_kind[side.kind] = _users_frames(side.kind, self.caller)
        for (code, is_caching), frame in self._by_kind[side.kind].items():
            if code in holders and (holders[code] or is_caching):
                calls = tuple(
                    (f.f_code, f.f_lasti) for f in callers.outward(self.caller) if f.f_code in holders
                )
                site = _site(code, (side.kind, calls), any(_is_in_loop(*call) for call in calls))
                site.remember(side, _owner_of_property(frame))
                return [site]
        return []


def remember_unplaced(side: SideInput, place: Hashable, keeping: Iterable[CodeType]) -> list[Site]:
    """For a read whose stack is unknown: any code that can keep it may have."""
    sites = [_site(code, place, False) for code in keeping]
    for site in sites:
        site.remember(side)
    return sites


def remembered(holders: Holders, fresh: Container[Site] = ()) -> Iterator[SideInput]:
    """`fresh` are the sites at which every record has read for itself."""
    for code, sites in list(_sites.items()):
        if code in holders:
            for site in list(sites.values()):
                if site.repeats or site not in fresh:
                    yield from (SideInput(*key, digest) for key, digest in list(site.digests.items()))


def changed_since_loaded(name: str) -> str:
    return f"{name} has changed since this process loaded it. Restart, or use functools.cache"


def _site(code: CodeType, place: Hashable, repeats: bool) -> Site:
    return _sites.setdefault(code, {}).setdefault(place, Site(repeats))


@lru_cache(maxsize=1024)
def _is_in_loop(code: CodeType, offset: int) -> bool:
    return any(
        "JUMP_BACKWARD" in step.opname
        and "NO_INTERRUPT" not in step.opname
        and step.argval <= offset < step.offset
        for step in dis.get_instructions(code)
    )


def _owner_of_property(frame: FrameType) -> object:
    code, getter = frame.f_code, frame.f_back
    if code.co_argcount == 1 and getter and getter.f_code.co_name == "__get__":
        return frame.f_locals.get(code.co_varnames[0])
    return None


def _users_frames(kind: str, caller: FrameType | None) -> dict[tuple[CodeType, bool], FrameType]:
    """The innermost frame of each function, by its code and whether a library inside it keeps the read."""
    frames: dict[tuple[CodeType, bool], FrameType] = {}
    in_library, is_caching = True, False
    for frame in callers.outward(caller):
        if callers.is_import(frame):
            in_library, is_caching = False, True
        elif callers.is_users(frame.f_code.co_filename):
            in_library = False
            frames.setdefault((frame.f_code, is_caching), frame)
        elif in_library and kind in (probes.FILE, file_probes.DATABASE):
            is_caching = may_cache(callers.package_of(frame))
    return frames


def may_cache(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return package in _CACHING_STANDARD
    return package not in _PLAIN_READERS and not package.startswith("cachemgr")
