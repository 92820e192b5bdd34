"""The user's code that a pickle names. No fingerprint reaches it, so its files count as side inputs."""

import importlib
import sys
from collections.abc import Container, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

from cachemgr_client.side_inputs import probes
from cachemgr_client.side_inputs.callers import is_own, is_users
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.places import portable
from cachemgr_client.side_inputs.recording import note_path, note_untracked
from cachemgr_client.side_inputs.threads import current


def _unpickled(caller: FrameType | None, module_name: str, name: str) -> None:
    if caller is None or is_own(caller.f_code.co_filename):
        return
    module = _users_module(module_name)
    if module is None or all(_is_reached(module, name, w.holders) for w in current.watches()):
        return
    files = list(_source_files(module))
    for file in files:
        note_path(probes.FILE, file, caller)
    if not files:
        note_untracked(f"the pickled class {name}", caller)


def _users_module(name: str) -> ModuleType | None:
    """Imported if need be, as the pickle is about to do."""
    try:
        module = sys.modules.get(name) or importlib.import_module(name)
    except ImportError:
        return None
    return module if name == "__main__" or _file_of(module) else None


def _is_reached(module: ModuleType, name: str, reached: Container[CodeType]) -> bool:
    found = vars(module).get(name.partition(".")[0])
    members = vars(found).values() if isinstance(found, type) else [found]
    codes = [member.__code__ for member in members if type(member) is FunctionType]
    return bool(codes) and all(code in reached for code in codes)


def _source_files(module: ModuleType) -> Iterator[str]:
    """Its file, and those of the user's modules that it imports."""
    waiting, seen = [module], {id(module)}
    while waiting:
        module = waiting.pop()
        if file := _file_of(module):
            yield portable(file)
            for other in _imported_by(module):
                if id(other) not in seen:
                    seen.add(id(other))
                    waiting.append(other)


def _imported_by(module: ModuleType) -> Iterator[ModuleType]:
    for value in list(vars(module).values()):
        if issubclass(type(value), FunctionType | type):
            value = sys.modules.get(value.__module__)
        if issubclass(type(value), ModuleType):
            yield value
    # `from settings import LIMIT` leaves no trace in the globals.
    for name in _names_in(module):
        yield from filter(None, map(sys.modules.get, (name, f"{module.__package__}.{name}")))


def _names_in(module: ModuleType) -> tuple[str, ...]:
    loader = getattr(module, "__loader__", None)
    try:
        return tuple(loader.get_code(module.__name__).co_names)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError, SyntaxError):
        return ()


def _file_of(module: ModuleType) -> str | None:
    file = getattr(module, "__file__", None)
    return file if isinstance(file, str) and is_users(file) else None


EVENTS: dict[str, Handler] = {"pickle.find_class": _unpickled}
