"""Where the taps go. Each is described by what a step would otherwise depend on unseen."""

import datetime
import functools
import itertools
import re
import sys
import threading
from typing import Any

from cachemgr_client.side_inputs import ambient
from cachemgr_client.side_inputs.ambient import settings
from cachemgr_client.side_inputs.ambient.generators import SHARED, Shared
from cachemgr_client.side_inputs.process import databases, entropy
from cachemgr_client.side_inputs.process.notes import entered, listening, note_setting, note_untracked
from cachemgr_client.side_inputs.process.taps import Tap, draw_swaps, swaps, tap_for_good, when_loaded
from cachemgr_client.side_inputs.scan.rules import TIME_WORDS

_FIRST_FEW = 16
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_lock = threading.RLock()
_installed = False


def install() -> None:
    global _installed
    if not _installed:
        with _lock:
            if not _installed:
                _install()
                _installed = True


def _install() -> None:
    for module, tap in _INSTALLERS.items():
        when_loaded(module, tap)
    for name in ("random", "numpy.random"):
        when_loaded(name, _tap_seeding)
    for shared in SHARED.values():
        when_loaded(shared.module, functools.partial(_generator_loaded, shared))


def _generator_loaded(shared: Shared, module: Any) -> None:
    if state := shared.state():
        for notes in tuple(entered):
            notes.states = notes.states | {shared.name: state}
    if shared.name == "random":
        for owner, name in itertools.product((module, shared.generator), ("random", "getrandbits")):
            draw_swaps.add(owner, name, entropy.draw)
        tap_for_good(module, "_urandom", entropy.urandom)
        tap_for_good(module.Random, "__init__", entropy.new_generator)


def _tap_seeding(module: Any) -> None:
    swaps.add(module, "seed", functools.partial(entropy.seed, module.__name__))


def _reads(setting: str) -> Tap:
    def tap(original: Any, /, *args: Any, **keywords: Any) -> Any:
        note_setting(setting)
        return original(*args, **keywords)

    return tap


def _numpy(numpy: Any) -> None:
    printing = sys.modules[numpy.array2string.__wrapped__.__globals__["__name__"]]
    tap_for_good(printing, "_array2string", _reads(settings.NUMPY_PRINTING))


class _Options(dict[str, Any]):
    """A section of pandas' options, which its code reads straight from the dict."""

    prefix = ""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if entered and type(value) is not _Options:
            note_setting(self.prefix + key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if entered and key in self:
            note_setting(self.prefix + key)
        super().__setitem__(key, value)


def _record_reads(sections: dict[str, Any], prefix: str) -> None:
    for name, section in list(sections.items()):
        if type(section) is dict:
            recording = _Options(section)
            recording.prefix = f"{prefix}{name}."
            dict.__setitem__(sections, name, recording)
            _record_reads(recording, recording.prefix)


def _pandas(_: Any) -> None:
    _record_reads(sys.modules["pandas._config.config"]._global_config, settings.PANDAS_OPTION)
    tap_for_good(sys.modules.get("pandas.core.tools.datetimes"), "_convert_listlike_datetimes", _parses_times)


def _parses_times(original: Any, values: Any, /, *args: Any, **keywords: Any) -> Any:
    """Text in the data can mean the present. The first few values show what kind of column it is."""
    if listening() and getattr(getattr(values, "dtype", None), "kind", "O") in "OU":
        texts = [each for each in itertools.islice(values, _FIRST_FEW) if isinstance(each, str)]
        if word := next(iter(TIME_WORDS.intersection(texts)), None):
            note_untracked(f'the clock (pandas.to_datetime("{word}"))')
        elif not (args and args[0]) and not keywords.get("format") and any(map(_TIME_OF_DAY.match, texts)):
            note_setting(ambient.TODAY)
    return original(values, *args, **keywords)


def _polars(polars: Any) -> None:
    lists = polars.expr.list.ExprListNameSpace
    for owner in (polars.DataFrame, polars.Series, polars.Expr, lists):
        tap_for_good(owner, "sample", _polars_draws)
        tap_for_good(owner, "shuffle", _polars_draws)
    tap_for_good(polars.Expr, "rank", _polars_draws)
    for owner in (polars.DataFrame, polars.Series):
        for method in ("__str__", "__repr__", "_repr_html_"):
            tap_for_good(owner, method, _reads(settings.POLARS_DISPLAY))
    swaps.add(polars, "set_random_seed", _polars_seed)
    tap_for_good(sys.modules.get("polars.sql.context"), "_get_frame_locals", databases.polars_variables)


def _polars_seed(original: Any, seed: int) -> None:
    original(seed)
    for notes in listening():
        notes.seeded.add("polars")


def _polars_draws(original: Any, /, *args: Any, **keywords: Any) -> Any:
    """Its generator cannot be read, so only a seed that the step itself gives is of use."""
    name = original.__name__
    seed = keywords.get("seed", args[1] if name == "shuffle" and args[1:] else None)
    draws = name != "rank" or keywords.get("method", "".join(args[1:2])) == "random"
    if draws and seed is None and not all("polars" in notes.seeded for notes in listening()[-1:]):
        note_untracked(f"unseeded randomness (Polars' {name})")
    return original(*args, **keywords)


def _completes_a_date(original: Any, parser: Any, parsed: Any, default: Any) -> Any:
    """dateutil takes what a text leaves out, as a log's line does the year, from today."""
    partial = None in (parsed.year, parsed.month, parsed.day)
    if partial and default.timetuple()[:3] == datetime.date.today().timetuple()[:3]:
        note_setting(ambient.TODAY)
    return original(parser, parsed, default)


_INSTALLERS: dict[str, Any] = {
    "os": lambda os: swaps.add(os, "urandom", entropy.urandom),
    "numpy": _numpy,
    "numpy.random.bit_generator": lambda module: tap_for_good(module, "randbits", entropy.numpy_entropy),
    "pandas": _pandas,
    "polars": _polars,
    "dateutil.parser": lambda module: tap_for_good(module.parser, "_build_naive", _completes_a_date),
    "duckdb": databases.tap_duckdb,
    "sqlite3": databases.tap_sqlite,
}
