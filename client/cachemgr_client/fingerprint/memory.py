"""What an operation may remember that its fingerprint leaves out: memos, cached properties, ignored names."""

from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from cachemgr_client.declared import Declared, OpOptions

from .attributes import lazy_functions
from .walk import Walk

_filled_under: WeakKeyDictionary[Any, dict[frozenset[str], str]] = WeakKeyDictionary()


def empty_if_outdated(memo: Any, ignore: frozenset[str], operation: str) -> None:
    """Its old results would otherwise be stored under the fingerprint of new code or values."""
    code = getattr(memo.__wrapped__, "__code__", None)
    if code and code.co_argcount and code.co_varnames[0] in ("self", "cls"):
        digest = operation  # only the operation's own digest covers the instance
    else:
        function = Declared(memo.__wrapped__, OpOptions(ignore=tuple(ignore)))
        digest = Walk.over(function, "memo", watched=True).digest()
    digests = _filled_under.setdefault(memo, {})
    if digests and digests.get(ignore) != digest:
        memo.cache_clear()
        if ignore in digests:
            digests.clear()
    digests[ignore] = digest


def holders_of(walk: Walk) -> dict[CodeType, bool]:
    ignored = {name.rpartition(".")[2] for options in walk.declared.values() for name in options.ignore}
    holders = dict.fromkeys(walk.codes, any(walk.memo_like.get(name, True) for name in ignored))
    for cls in walk.lazy.values():
        for base in cls.__mro__:
            for function in lazy_functions(base).values():
                if code := getattr(function, "__code__", None):
                    holders[code] = True
    return holders
