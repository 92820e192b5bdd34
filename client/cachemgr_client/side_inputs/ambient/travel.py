"""The script's settings, for a worker that is not its fork and has settings of its own."""

import datetime
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cachemgr_client.side_inputs.ambient import TODAY, settings

HASH_SEED = "the hash seed"


def is_the_hosts(name: str) -> bool:
    """A cluster's workers differ in these by nature."""
    return name == "the host's name" or name.startswith(settings.VERSION_OF)


class _Value(NamedTuple):
    digest: object = None
    pickled: bytes | None = pickle.dumps(None)
    """None if it cannot travel."""


_DEFAULT = _Value()


def _value(name: str) -> _Value:
    try:
        setting = settings.setting(name)
        if (value := setting.read()) is None:
            return _DEFAULT
    except Exception:  # this version of its library has no such setting
        return _DEFAULT
    digest: object = "unreadable"
    with suppress(Exception):
        digest = settings.summary(value)
    with suppress(Exception):
        if setting.write:
            import cloudpickle

            return _Value(digest, cloudpickle.dumps(value))
    return _Value(digest, None)


def _values(names: Iterable[str]) -> dict[str, _Value]:
    registered = getattr(sys.modules.get("pandas._config.config"), "_registered_options", ())
    options = [settings.PANDAS_OPTION + option for option in list(registered)]
    return {name: _value(name) for name in {*names, *options}}


def _differing(wanted: dict[str, _Value], present: dict[str, _Value]) -> set[str]:
    return {name for name, value in present.items() if value.digest != wanted.get(name, _DEFAULT).digest}


def _write(wanted: dict[str, _Value], names: set[str]) -> set[str]:
    """Returns those that could not be written."""
    failed = set()
    with warnings.catch_warnings(action="ignore"):  # the script has heard that an option is deprecated
        for name in sorted(names):
            try:
                write, pickled = settings.setting(name).write, wanted.get(name, _DEFAULT).pickled
                write(pickle.loads(pickled))  # type: ignore[misc, arg-type]
            except Exception:
                failed.add(name)
    return failed


class LibraryState:
    def __init__(self, named: Iterable[str]) -> None:
        """`named` are the settings that the steps' code shows. Options may also turn up as it runs."""
        names = {*settings.writable(), HASH_SEED, *named} - {TODAY}
        self._values = _values(name for name in names if not is_the_hosts(name))
        self._zone = datetime.datetime.now().astimezone().tzinfo

    @contextmanager
    def lent(self, *, alone: bool) -> Iterator[set[str]]:
        """Gives the settings that are not as in the script.

        They belong to the whole process, so they are changed only if it runs one task `alone`, and are
        put back for whoever's task is next.
        """
        own = _values(self._values)
        differing = _differing(self._values, own)
        unlike = _write(self._values, differing) if alone else differing
        other_day = datetime.date.today() != datetime.datetime.now(self._zone).date()
        try:
            yield unlike | {TODAY} if other_day else unlike
        finally:
            if alone:
                left = _values(own)
                # What a step has set, as a loader does once, holds for the rest of its run.
                self._values |= {name: value for name, value in left.items() if name not in unlike}
                _write(own, _differing(own, left))
