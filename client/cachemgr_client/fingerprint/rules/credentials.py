"""Telling a credential from a setting, among the headers, query and cookies of a client.

A setting taken for a credential gives a wrong answer, and the opposite only costs a miss. So a name must say
plainly what it is: `max_tokens`, `author` and a bare `key` or `token` in a query all count.
"""

import re
from collections.abc import Iterable
from typing import Any

_ANYWHERE = (
    r"(api|access|auth|app|secret|subscription|functions|license)key(id)?$|secret$|passw(or)?d$"
    r"|(api|access|auth|app|bearer|refresh|private|security|session|csrf|xsrf)token$"
)
_SECRET_NAME = {
    "query": _ANYWHERE,
    "header": _ANYWHERE + r"|authorization$|auth$|(?<!page)(?<!next)(?<!continuation)token$",
    "cookie": _ANYWHERE + r"|auth$|token$|sess(ion)?(id)?$|^sid$|^jwt$",
}
_SECRET_VALUE = ("Bearer ", "AIza")  # the latter begins Google's keys, which are passed as `key`


def is_secret(place: str, name: object, value: object) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else str(name)
    if re.search(_SECRET_NAME[place], re.sub(r"[^a-z]", "", text.lower())):
        return True
    return isinstance(value, str) and value.startswith(_SECRET_VALUE)


def public(place: str, pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(name, value) for name, value in list(pairs) if not is_secret(place, name, value)]


def chosen_cookies(jar: Iterable[Any]) -> list[Any]:
    """Those that the program set. One from a server always has a domain."""
    unbound = [cookie for cookie in list(jar) if not cookie.domain]
    return [cookie for cookie in unbound if not is_secret("cookie", cookie.name, cookie.value)]


def address(url: object) -> str:
    """Without a user name and password."""
    return re.sub(r"^(\w+://)[^/?#]*@", r"\1", str(url))
