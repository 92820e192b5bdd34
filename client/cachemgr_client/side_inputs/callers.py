"""What the stack says about a read: whose it is, and how much of the answer is used."""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.places import is_installed

_HERE = os.path.dirname(__file__) + os.sep
_CLIENT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_IMPORTING = "<frozen importlib._bootstrap>"

# What these read does not reach the result.
_QUIET_MODULES = frozenset(
    {"logging", "warnings", "inspect", "traceback", "tempfile", "locale", "zoneinfo", "platform"}
    | {"sysconfig", "importlib.metadata", "ctypes.util", "ipykernel", "debugpy", "_pydevd_bundle"}
    | {"threadpoolctl", "cpuinfo", "loky.backend.context", "joblib.externals.loky.backend.context"}
    | {"joblib._memmapping_reducer", "joblib.disk"}
)
_QUIET_FUNCTIONS = frozenset(
    {"makedirs", "mkdir", "rmtree", "get_terminal_size", "get_exec_path", "getproxies_environment"}
    | {"_is_debug_mode", "_posix_spawn", "getproxies_registry", "getproxies_macosx_sysconf"}
    | {
        "socketpair",
        "_fallback_socketpair",
        "_write_to_self",
        "_read_from_self",
    }  # waking an event loop
)

_PATH_MODULES = frozenset({"genericpath", "posixpath", "ntpath", "pathlib", "os", "glob"})
_TYPE_TESTS = frozenset(
    {"exists", "isfile", "isdir", "is_file", "is_dir", "is_fifo", "is_socket", "is_block_device"}
    | {"is_char_device", "lexists", "islink", "is_symlink", "realpath", "_joinrealpath", "resolve"}
)
_COPYING = frozenset({"copy", "copy2", "copyfile", "copymode", "copystat", "move", "_samefile", "_stat"})


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_own(filename: str) -> bool:
    return filename.startswith(_CLIENT)


@lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    return not is_installed(filename) and not is_own(filename)


@lru_cache(maxsize=4096)
def _module_at(filename: str) -> str:
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and vars(module).get("__file__") == filename:
            return name
    return "__main__"  # a notebook's cell


def globals_of(filename: str) -> dict[str, Any]:
    """Those of the module whose code has this file name."""
    return getattr(sys.modules.get(_module_at(filename)), "__dict__", {})


def is_import(frame: FrameType) -> bool:
    return frame.f_code.co_filename == _IMPORTING and frame.f_code.co_name == "_find_and_load"


def importer(caller: FrameType | None) -> FrameType | None:
    """The import that is reading a module, unless that module is one of cachemgr's."""
    for frame in outward(caller):
        if is_import(frame):
            return None if str(frame.f_locals.get("name")).startswith("cachemgr") else frame
        if not frame.f_code.co_filename.startswith("<frozen importlib"):
            break
    return None


def is_quiet(caller: FrameType | None, entries: list[FrameType]) -> bool:
    """Whether an import or a library's housekeeping is behind this call.

    The search stops where the operation was called: the whole job may be running within an import.
    """
    in_library = True
    for frame in outward(caller):
        filename = frame.f_code.co_filename
        if frame in entries or (filename.startswith(_CLIENT) and not filename.startswith(_HERE)):
            break
        if is_import(frame):
            return in_library  # what a module of the user's reads as it loads is no housekeeping
        in_library = in_library and not is_users(filename)
        if in_library and _is_housekeeping(str(frame.f_globals.get("__name__")), frame.f_code.co_name):
            return True
    return False


@lru_cache(maxsize=4096)
def _is_housekeeping(module: str, function: str) -> bool:
    package = module.partition(".")[0]
    if package in ("os", "pathlib", "shutil", "urllib", "socket", "asyncio", "subprocess"):
        return function in _QUIET_FUNCTIONS
    return not _QUIET_MODULES.isdisjoint((package, ".".join(module.split(".")[:2]), module))


def is_a_packages(caller: FrameType | None) -> bool:
    """Whether an installed package made this call, by itself or through the standard library."""
    for frame in outward(caller):
        if package_of(frame) not in sys.stdlib_module_names and not is_own(frame.f_code.co_filename):
            return not is_users(frame.f_code.co_filename)
    return False


def is_arranging(caller: FrameType | None) -> bool:
    """Whether the user's code is making or removing folders. What that reads is quiet, its effect not."""
    for frame in outward(caller):
        if is_users(frame.f_code.co_filename):
            return True
        if package_of(frame) not in ("os", "pathlib", "shutil") and not frame.f_code.co_filename.startswith(
            _HERE
        ):
            break
    return False


def kind_of_stat(caller: FrameType | None, follows_links: bool) -> str | None:
    """The least that the caller depends on, so that touching a file whose existence is tested still hits."""
    kind = probes.STATUS
    for frame in outward(caller):
        code = frame.f_code
        module = package_of(frame)
        if module == "shutil" and code.co_name in _COPYING:
            return None  # it looks at the target before writing it; the source counts when it is opened
        if module == "linecache":
            return probes.EXISTS  # it goes on to open the file
        if module not in _PATH_MODULES or is_users(code.co_filename):
            if kind == probes.STATUS and follows_links and _attribute_taken(code, frame.f_lasti) == "st_size":
                return probes.SIZE
            break
        if code.co_name in _TYPE_TESTS:
            kind = probes.EXISTS if follows_links else probes.LINK
        elif code.co_name == "getsize":
            kind = probes.SIZE
    return kind


def kind_of_entry_stat(codes: Iterable[CodeType]) -> str | None:
    """What this code may take from the `stat` of a directory's entry, if anything."""
    names = {name for code in codes for name in names_in(code)}
    if "stat" not in names:
        return None
    return probes.SIZE if {name for name in names if name.startswith("st_")} == {"st_size"} else probes.STATUS


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


@lru_cache(maxsize=256)
def _attribute_taken(code: CodeType, offset: int) -> object:
    """The attribute taken straight from the result of the call in progress, as in `stat(p).st_size`."""
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            return instruction.argval if instruction.opname == "LOAD_ATTR" else None
    return None
