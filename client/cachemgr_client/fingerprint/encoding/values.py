"""One value, one level deep: the node that it makes, and what must be watched to see it change."""

import collections
import os
import sys
from typing import Any

from blake3 import blake3

from ..annotations import lazy_field
from ..attributes import added_attributes, attribute_of
from ..bytecode import read_code
from ..fills import as_before
from ..kinds import Kind, kind_of, named_class, process_global, reduce_value
from ..loaders import holds_altered
from ..modules import published_name
from ..reach import Reach
from ..rules.rule import Rule, nothing
from ..tokens import MISSING, Node, Scope, Sealed, Token, Unfingerprintable
from ..watch import Watch
from . import arrays

# Attributes of library objects that record an address or a cache.
_INCIDENTAL = {
    "pydantic._internal._decorators": frozenset({"cls_ref"}),
    "functools": frozenset({"_method_cache"}),
    "json.decoder": frozenset({"scan_once", "memo"}),
    "numpy": frozenset({"_ufunc"}),
    "pydantic.type_adapter": frozenset({"_module_name", "core_schema", "validator", "serializer"}),
    "jinja2.environment": frozenset({"cache"}),
    "typing": frozenset({"__doc__"}),
}
OPAQUE = ("opaque",)
_NO_RULE = Rule()
_WRAPPER_ATTRIBUTES = frozenset(
    {"__module__", "__doc__", "__qualname__", "__annotations__", "__annotate__", "__type_params__"}
)
_CACHED_HASH = "_attrs_cached_hash"  # salted, so it differs between processes
_IDENTITY: object = object.__eq__
_PLAIN_FIELDS = {
    "property": ("__class__", "fget", "fset", "fdel"),
    "method wrapper": ("__class__", "__func__"),
    "cached property": ("__class__", "func"),
    "pattern": ("pattern", "flags"),
    "struct": ("format",),
    "type variable": ("__name__", "__bound__"),
    "forward reference": ("__forward_arg__",),
    "type alias": ("__name__", "__value__"),
}


def expand(value: Any, name: str, scope: Scope, watch: Watch | None, walk: Reach) -> Node | Token:
    """The node of a value that is not a scalar, or at once its token."""
    cls = type(value)
    if cls is tuple:
        return Node("tuple", value)
    if cls is frozenset:
        return Node("frozenset", list(value), unordered=True)
    if cls is list or cls is set:
        if watch:
            watch.contents(value, name)
        return Node(cls.__name__, list(value), unordered=cls is set)
    if cls is dict:
        if watch:
            watch.all_contents([value], name, dicts=True)
        return Node("dict", [*value, *value.values()])
    if cls is Node:
        return value
    if cls is Sealed:
        return value.token
    if shared := process_global(value):
        return ("process", shared[0])
    kind = kind_of(cls)
    if kind.obstacle:
        raise Unfingerprintable(f"is {kind.obstacle}")
    if kind.rule:
        walk.meet(kind.rule)
    if kind.may_fill:
        walk.may_fill(value, kind)
    if fields := _PLAIN_FIELDS.get(kind.name):
        return Node(kind.name, [lazy_field(value, field) for field in fields])
    match kind.name:
        case "opaque":
            return OPAQUE
        case "ruled":
            return _ruled(value, kind, scope)
        case "function" | "class" | "module":
            return walk.refer(value, scope)
        case "declared":
            return walk.declaration(value, value.function, scope)
        case "memo":
            if published := published_name(value):
                return walk.library_token(published, scope)
            if holds_altered(value):
                return Node("loaded", (value.__wrapped__, value()))
            walk.memos[id(value)] = value
            walk.ignored_in[id(value)] = scope.ignore
            return Node("memo", (value.__wrapped__, value.cache_parameters()["typed"]))
        case "method":
            if kind_of(type(value.__func__)).name == "declared":  # its options cover the instance too
                bound = Node("method", (value.__func__.function, value.__self__))
                return walk.declaration(value.__func__, bound, scope)
            return Node("method", (value.__func__, value.__self__))
        case "builtin":
            return Node("builtin", (value.__name__, _owner_of_builtin(value)))
        case "partial":
            return _partial(value, name, scope, watch)
        case "instance":
            return _instance(value, kind, name, scope, watch, walk)
        case "member":
            own = {key: item for key, item in vars(value).items() if not key.endswith("_")}
            return Node("member", (cls, value._name_, value._value_, *sorted(own.items())))
        case "path":
            content = walk.on_path(value) if walk.on_path and hasattr(value, "stat") else None
            node = Node("path", (cls.__name__, os.fspath(value), content))
            return node if published_name(cls) else _extended(node, cls, _added(value, kind, scope))
        case "array":
            node = arrays.array_node(value)
            return _extended(node, _added(value, kind, scope)) if hasattr(value, "__dict__") else node
        case "numpy scalar":
            return arrays.scalar_node(value)
        case "pandas":
            return _extended(arrays.pandas_node(value), _added(value, kind, scope), arrays.flags_of(value))
        case "buffer":
            view = memoryview(value)
            digest = blake3(view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()).digest()
            node = Node("buffer", (cls, view.format, view.shape, digest), copied=True)
            return _extended(node, _added(value, kind, scope))
        case "mapping proxy":
            return Node("mapping proxy", (dict(value),), copied=bool(value))
        case "view":
            return Node(cls.__name__, list(value), copied=True)
        case "weak reference":
            return Node("weak reference", (value(),))
        case "context variable":
            return Node("context variable", _value_of(value), copied=True)
        case "hasher":
            return Node("hasher", (value.name, value.digest()), copied=True)
        case "code":
            return walk.loose_code(read_code(value))
        case "ufunc" if value.types and set(value.types[0]) <= set("O->"):
            raise Unfingerprintable("is a ufunc that hides a Python function")
    return _reduced(value, kind, scope, walk)


def _value_of(variable: Any) -> tuple[Any, ...]:
    try:
        return (variable.get(),)
    except LookupError:
        return ()


def _owner_of_builtin(function: Any) -> object:
    owner = function.__self__
    if owner is None or type(owner).__name__ in ("PyCapsule", "pybind11_detail_function_record"):
        return (sys.modules.get(getattr(function, "__module__", None) or ""), function.__qualname__)
    return owner


def _partial(value: Any, name: str, scope: Scope, watch: Watch | None) -> Node:
    keywords = {key: item for key, item in value.keywords.items() if key not in scope.ignore}
    if watch:
        watch.additions(value.keywords, scope.ignore, name)
        for key in keywords:
            watch.binding(value.keywords, key, f"{name}.{key}")
    own = {key: item for key, item in vars(value).items() if not key.startswith("__")}
    children = [*keywords.values(), value.args, value.func, type(value), *own.items()]
    return Node(("partial", list(keywords)), children, names=[*keywords, "args"])


def skipped_in(cls: type, scope: Scope) -> frozenset[str]:
    return scope.ignore | kind_of(cls).ignored | _INCIDENTAL.get(cls.__module__, frozenset())


def _instance(value: Any, kind: Kind, name: str, scope: Scope, watch: Watch | None, walk: Reach) -> Node:
    cls = type(value)
    walk.instances.setdefault(id(cls), (value, name))
    walk.instance_ids.add(id(value))
    skipped = skipped_in(cls, scope)
    namespace = attribute_of(value, "__dict__")
    state = {}
    if namespace is not MISSING and namespace is not value:
        if "__wrapped__" in namespace:
            skipped |= _WRAPPER_ATTRIBUTES
        state = {key: item for key, item in namespace.items() if key not in skipped}
        for key in skipped & namespace.keys():
            walk.ignore(key, namespace[key])
        if watch:
            watch.mutable = True
            watch.additions(namespace, skipped | kind.lazy, name)
            for key in kind.lazy - skipped:
                watch.cached_property(namespace, key, f"{name}.{key}")
            for key in state:
                watch.binding(namespace, key, f"{name}.{key}")
    for key in kind.slots:
        if key not in skipped:
            if watch:
                watch.mutable = True
                watch.attribute(value, key, f"{name}.{key}")
            if (item := attribute_of(value, key)) is not MISSING:
                state[key] = item
    if state.get(_CACHED_HASH) is not None:
        state[_CACHED_HASH] = None
    if earlier := walk.earlier.get(id(value)):
        state = as_before(state, value, earlier)
    children = [*state.values(), cls]
    if kind.base is not None:
        children += _contents(value, kind.base, name, watch)
    elif not state and cls.__eq__ is _IDENTITY and not callable(value):
        children.append(walk.identity(value))  # a sentinel: which one it is is all there is to it
    return Node(("instance", list(state)), children, names=list(state))


def _contents(value: Any, base: Any, name: str, watch: Watch | None) -> list[Any]:
    """What a subclass of a builtin holds, read without running its overrides."""
    if base is dict:
        order: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
        keys, values = order.keys(value), dict.values(value)
        if watch and type(value) in (collections.Counter, collections.defaultdict):
            watch.all_contents([value], name, dicts=True)
        elif watch:
            watch.contents(keys, name)
            watch.contents(values, name)
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        items = [dict.__getitem__(value, key) for key in keys] if order is not dict else values
        return [Node("dict", [*keys, *items]), factory]
    if base in (list, set, frozenset, tuple):
        if watch and base in (list, set):
            watch.contents(value, name)
        return [Node(base.__name__, list(base.__iter__(value)), unordered=base in (set, frozenset))]
    return list(base.__getnewargs__(value))


def _added(value: Any, kind: Kind, scope: Scope) -> dict[str, Any]:
    rule = kind.rule or _NO_RULE
    added = added_attributes(value, kind.packages, private=not (rule.counts or rule.connects))
    skipped = (
        scope.ignore,
        kind.ignored,
        kind.lazy,
        rule.caches,
        _INCIDENTAL.get(type(value).__module__, ()),
    )
    return {key: item for key, item in added.items() if not any(key in names for names in skipped)}


def _extended(node: Node, *parts: object) -> Node:
    """With those parts that a value of its kind seldom has. One that has none keeps its plain digest."""
    if any(part is not None and part != {} for part in parts):
        return Node(node.tag, (*node.children, parts), copied=True)
    return node


def is_opaque(value: Any) -> bool:
    """Whether nothing of it counts."""
    kind = kind_of(type(value))
    if kind.rule is None or kind.rule.counts is None:
        return kind.name == "opaque"
    return kind.rule.counts is nothing or (kind.rule.displays and kind.rule.counts(value) is None)


def _ruled(value: Any, kind: Kind, scope: Scope) -> Node | Token:
    assert kind.rule and kind.rule.counts
    cls = named_class(type(value))
    added = {} if kind.rule.displays else _added(value, kind, scope)
    if is_opaque(value) and (kind.rule.displays or (not added and published_name(cls))):
        return OPAQUE
    children = (*added.values(), cls, kind.rule.counts(value))
    return Node(("ruled", list(added)), children, names=list(added), copied=True)


def _reduced(value: Any, kind: Kind, scope: Scope, walk: Reach) -> Node | Token:
    cls = type(value)
    if callable(value) and (published := published_name(value)):
        return walk.library_token(published, scope)
    try:
        reduced = reduce_value(value)
    except Exception:
        # The error's text is left out: it may quote the value.
        raise Unfingerprintable(f"is a {cls.__module__}.{cls.__qualname__}, whose state is hidden") from None
    if isinstance(reduced, str):
        module = sys.modules.get(getattr(value, "__module__", None) or cls.__module__)
        return Node("global", (cls, module, reduced))
    build, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    added = _added(value, kind, scope) if kind.slots or cls.__dictoffset__ else {}
    if added:
        carried = _names_in((arguments, state))
        added = {key: item for key, item in added.items() if key not in carried}
    if earlier := walk.earlier.get(id(value)):
        state, added = as_before(state, value, earlier), as_before(added, value, earlier)
    rule = kind.rule or _NO_RULE
    if rule.state:
        state = rule.state(state)
    if type(state) is dict:
        state = {key: item for key, item in state.items() if key not in scope.ignore and key not in kind.lazy}
    children = (cls, build, arguments, state, items and list(items), pairs and list(pairs))
    descriptor = cls.__name__.endswith("_descriptor")
    node = Node("reduced", children, copied=not (kind.immutable or descriptor))
    return _extended(node, added, rule.adds and rule.adds(value))


def _names_in(state: object, depth: int = 3) -> set[object]:
    """The keys of the dicts near the top of a pickled state."""
    if type(state) is dict:
        return {*state, *_names_in(state.get("__dict__"), depth - 1)}
    if type(state) is tuple and depth and len(state) < 32:
        return set().union(*(_names_in(part, depth - 1) for part in state if type(part) in (dict, tuple)))
    return set()
