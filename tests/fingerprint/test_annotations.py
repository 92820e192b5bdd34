"""Annotations are values up to Python 3.13 and code from 3.14. Each runs the cases that it can."""

import sys

import pytest

from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.fingerprint.shipping import receive, ship

INNER = "class Inner: a = {}\n"
BUILD = "def f(): return typing.get_args(typing.get_type_hints(Outer)['inner'])[0].a"
# Each `f` returns the number that is put between the braces.
CASES = {
    "getfullargspec": "import inspect\ndef g(x: {}): pass\n"
    "f = lambda: inspect.getfullargspec(g).annotations['x']",
    "a reader under another name": (
        "from inspect import signature as shape\ndef g() -> {}: pass\nf = lambda: shape(g).return_annotation"
    ),
    "quoted in a function": (
        INNER + "def g(x: 'Inner'): pass\ndef f(): return typing.get_type_hints(g)['x'].a"
    ),
    "quoted within a dataclass": INNER
    + "@dataclasses.dataclass\nclass Outer: inner: list['Inner']\n"
    + BUILD,
    "quoted in a typed dict": INNER + "class Outer(typing.TypedDict): inner: 'list[Inner]'\n" + BUILD,
    "quoted in a named tuple": INNER + "class Outer(typing.NamedTuple): inner: 'list[Inner]'\n" + BUILD,
    "a class's own": "class K: a: {}\ndef f(): return K.__annotations__['a']",
    "a frozen attrs class": "import attrs\n@attrs.frozen\nclass K: a: int = {}\nf = lambda: K().a",
    "a model": "import pydantic\nclass K(pydantic.BaseModel): a: int = {}\nf = lambda: K().a",
    "slots and options": (
        "@dataclasses.dataclass(slots=True, frozen=True, order=True, kw_only=True)\n"
        "class K: a: int = {}\nf = lambda: K().a"
    ),
    "a declared method": "class K:\n    @op(ttl=5)\n    def m(self, x: int) -> int: return {}\n"
    "f = lambda: K().m(0)",
    "a wrapped method": (
        "class K:\n    @functools.cache\n    def m(self) -> int: return {}\n"
        "    @staticmethod\n    def s(x: int): pass\nf = lambda: K().m()"
    ),
}
if sys.version_info >= (3, 12):
    CASES |= {
        "a generic class": "class K[T: int]:\n    a: T = {}\n    def m[U](s, x: U): return s.a\n"
        "f = lambda: K().m(0)",
        "a recursive alias": "type Tree = list[Tree] | int\ndef f(x: Tree = 0): return Tree and {}",
        "an alias of what is not imported": "type Rows = list[Frame]\ndef f(x: Rows = 0): return Rows and {}",
    }
if sys.version_info >= (3, 14):
    CASES |= {
        "not imported, in a function": "def f(x: pd.DataFrame = 0) -> list[Frame]: return {}",
        "not imported, in a dataclass": (
            "@dataclasses.dataclass\nclass K:\n    a: Frame | None = {}\nf = lambda: K().a"
        ),
        "defined further down": "@dataclasses.dataclass\nclass Outer: inner: list[Inner]\n" + INNER + BUILD,
        "never valid": "def f(x: 'Row' | None = 0, y: 1 / 0 = 0): return {}",
        "a template": "T = t'{{{}}}'\nf = lambda: T.values[0]",
    }
if sys.version_info >= (3, 15):
    CASES |= {
        "a frozen dict": "T = frozendict(a={})\nf = lambda: T['a']",
        "a lazy import": "lazy import rules{0}\nf = lambda: rules{0}.g()",
        "a lazy name": "lazy from rules{} import g\nf = lambda: g()",
    }
FILES = {"rules1.py": "def g(): return 1", "rules2.py": "def g(): return 2"}


@pytest.mark.parametrize("case", CASES)
def test_an_annotated_step_is_cached_follows_its_edits_and_ships(project, case):
    edited = fingerprint(project.load(CASES[case].format(2), FILES).f)
    function = project.load(CASES[case].format(1)).f
    taken, shipment = fingerprint(function), ship(function)

    assert function() == 1

    assert (taken.obstacle, taken.changed_state(), taken.outdated()) == (None, None, False)
    assert fingerprint(function).digest == taken.digest != edited.digest
    project.forget()
    received = receive(shipment)
    assert (fingerprint(received).digest, received()) == (taken.digest, 1)
