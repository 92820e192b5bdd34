"""The steps that rebuild modules, functions and classes in a worker. A shipment's pickle calls them."""

import abc
import builtins
import functools
import importlib.machinery
import importlib.util
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ..modules import SHIPPED
from ..tokens import MISSING


class Shipment:
    """The modules that arrived together. Their functions import from these before anything else."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.classes: list[type] = []
        self._patches: list[tuple[object, str, object]] = []
        self._builtins = {**vars(builtins), "__import__": self._import}

    def module(self, identity: dict[str, Any], importable: bool) -> ModuleType:
        module = ModuleType(identity.get("__name__") or "")
        vars(module).update(identity, __builtins__=self._builtins, **{SHIPPED: self.modules})
        if importable:
            self.modules[module.__name__] = module
        return module

    def patch(self, owner: object, name: str, member: object) -> None:
        self._patches.append((owner, name, member))

    def _apply_patches(self) -> None:
        """In place of the last shipment's."""
        while _unpatched:
            owner, name, member = _unpatched.pop()
            if member is MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, member)
        for owner, name, member in self._patches:
            _unpatched.append((owner, name, vars(owner).get(name, MISSING)))
            setattr(owner, name, member)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        full = importlib.util.resolve_name("." * level + name, globals["__package__"]) if level else name
        if full in self.modules:
            return self.modules[full if fromlist else full.partition(".")[0]]
        if isinstance(sys.modules.get(full), _Announced):
            raise ModuleNotFoundError(f"No module named {full!r}", name=full)
        return builtins.__import__(name, globals, locals, fromlist, level)

    def announce(self) -> None:
        """Let pickle find the classes by name, in place of the last shipment's. Real modules stay."""
        self._apply_patches()
        main = vars(sys.modules["__main__"])
        for name, module in list(sys.modules.items()):
            if isinstance(module, _Announced):
                sys.modules.pop(name, None)
        while _lent_to_main:
            main.pop(_lent_to_main.pop(), None)
        for name, module in self.modules.items():
            for depth in range(1, name.count(".") + 2):
                package = ".".join(name.split(".")[:depth])
                sys.modules.setdefault(package, _Announced(package, self.modules.get(package)))
            if isinstance(announced := sys.modules[name], _Announced):
                vars(announced).update(self._classes_of(module))
        if "__main__" in self.modules:
            for name, cls in self._classes_of(self.modules["__main__"]).items():
                if main.setdefault(name, cls) is cls:
                    _lent_to_main.append(name)

    def _classes_of(self, module: ModuleType) -> dict[str, type]:
        own = [cls for cls in self.classes if cls.__module__ == module.__name__]
        return {cls.__name__: cls for cls in own if cls.__qualname__ == cls.__name__}


_lent_to_main: list[str] = []
_unpatched: list[tuple[object, str, object]] = []


class _Announced(ModuleType):
    """A shipped module as the rest of the process sees it.

    A shipment holds only the names that its job reaches. The worker may serve other programs of
    the same user, so any other name comes from the module on its disk.
    """

    def __init__(self, name: str, shipped: ModuleType | None) -> None:
        super().__init__(name)
        vars(self).update({SHIPPED: {}, "__shipped__": vars(shipped) if shipped else {}})

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        if name in own["__shipped__"] and name != "__path__":
            return own["__shipped__"][name]
        if not name.startswith("__") or name == "__path__":
            parent = sys.modules.get(self.__name__.rpartition(".")[0])
            spec = importlib.machinery.PathFinder.find_spec(self.__name__, getattr(parent, "__path__", None))
            if name == "__path__":
                if spec and spec.submodule_search_locations:
                    return spec.submodule_search_locations
            elif spec and spec.loader:
                if "__on_disk__" not in own:
                    own["__on_disk__"] = importlib.util.module_from_spec(spec)
                    spec.loader.exec_module(own["__on_disk__"])
                return getattr(own["__on_disk__"], name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def first(value: Any, *steps: object) -> Any:
    """Loading the steps has already carried them out."""
    return value


def second(before: object, value: Any, after: object) -> Any:
    return value


def from_file(code: CodeType, filename: str) -> CodeType:
    return code.replace(co_filename=filename)


def new_function(code: CodeType, module: ModuleType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), None, None, closure)


def new_cell() -> CellType:
    return CellType()


def bind(module: ModuleType, name: str, value: object) -> None:
    vars(module)[name] = value


def constant(value: object) -> Callable[[], object]:
    return lambda: value


def new_memo(function: Callable[..., Any], parameters: Mapping[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def new_single_dispatch(registry: Mapping[type, Callable[..., Any]]) -> object:
    function = functools.singledispatch(registry[object])
    for cls, implementation in registry.items():
        function.register(cls, implementation)
    return function


def new_type_variable(name: str, constraints: tuple[Any, ...], bound: Any) -> object:
    make: Any = typing.TypeVar
    return make(name, *constraints, bound=bound)


def new_alias(name: str, value: CellType) -> object:
    """Only the statement makes an alias whose value is looked up later."""
    namespace: dict[str, Any] = {"_cell_": value, "__name__": "__main__"}
    exec(f"type {name} = _cell_.cell_contents", namespace)
    return namespace[name]


def new_class(
    shipment: Shipment, meta: Any, name: str, bases: tuple[type, ...], body: dict[str, Any], tracked_as: str
) -> type:
    """An empty class. Its metaclass is not run again: what that made of the class follows as it is."""
    from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS

    cls: type = (abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type).__new__(meta, name, bases, body)
    shipment.classes.append(cls)
    # What cloudpickle sends back by value then resolves to the sender's class. cloudpickle's own
    # rebuilding would make one class of the same-named classes of two shipments.
    _DYNAMIC_CLASS_TRACKER_BY_CLASS[cls] = tracked_as
    return cls


def set_in_class(cls: type, name: str, value: object) -> None:
    type.__setattr__(cls, name, value)


def new_member(cls: type, base: Any, arguments: tuple[Any, ...], name: str) -> object:
    member = base.__new__(cls, *arguments)
    vars(member)["_name_"] = name  # its hash
    return member


def set_attributes(target: object, attributes: Mapping[str, Any]) -> None:
    vars(target).update(attributes)
