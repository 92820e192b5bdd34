"""Settings of the process that libraries' answers depend on."""

import sys
import time
from collections.abc import Callable, Iterator

from .rules.http import default_client
from .tokens import Token

_LOCAL_TIME = frozenset({"fromtimestamp", "timestamp", "astimezone", "localtime", "mktime", "ctime"})
_DIALECT = (
    "delimiter",
    "quotechar",
    "escapechar",
    "doublequote",
    "skipinitialspace",
    "quoting",
    "lineterminator",
)
_DECIMAL = frozenset({"decimal", "_decimal", "_pydecimal"})


def _decimal_context() -> Token:
    import decimal

    context = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, trapped in context.traps.items() if trapped)
    return context.prec, context.rounding, context.Emin, context.Emax, context.capitals, context.clamp, traps


def _time_zone() -> Token:
    return time.timezone, time.altzone, time.tzname


def _locale() -> Token:
    locale = sys.modules["_locale"]
    return locale.setlocale(locale.LC_ALL)


def _csv_dialects() -> Token:
    import csv

    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    return [(name, *(getattr(dialects[name], field) for field in _DIALECT)) for name in sorted(dialects)]


def source_text(files: list[str]) -> list[str]:
    """As `inspect` finds it, comments and all."""
    import linecache

    for file in files:
        linecache.checkcache(file)
    return sorted("".join(linecache.getlines(file)) for file in files)


def finds_its_folder(words: set[str], libraries: set[str]) -> bool:
    """Such code opens files beside its modules by absolute paths, which in a copy are other files."""
    locators = ("importlib.resources", "pkgutil", "pkg_resources", "runpy")
    return bool(words & {"__file__", "__path__"}) or any(name.startswith(locators) for name in libraries)


def settings_used(words: set[str], libraries: set[str]) -> Iterator[tuple[str, Callable[[], Token]]]:
    """The name and reader of each setting that code with these words and libraries may depend on."""
    if libraries & _DECIMAL:
        yield "the decimal context", _decimal_context
    if libraries & {"csv", "_csv"}:
        yield "the registered CSV dialects", _csv_dialects
    if words & _LOCAL_TIME:
        yield "the time zone", _time_zone
    if "openai" in libraries:
        yield "the settings of the openai module", default_client
    if libraries & {"locale", "_locale"} and "_locale" in sys.modules:
        yield "the locale", _locale
