"""The date, and the options that libraries keep for the whole process.

An option that is at its default reads as None, as it does before its library is imported. So a lookup
imports nothing, and an item does not depend on when the import happens.
"""

import datetime
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from cachemgr_client.fingerprint import Unfingerprintable, digest_value

PANDAS_OPTION = "pandas' option "
VERSION_OF = "the version of "
VARIABLE = "the variable "
NUMPY_PRINTING = "NumPy's print options"
POLARS_DISPLAY = "Polars' display options"

# Others name modules to import, which a stored item must not choose.
_PANDAS_SECTIONS = ("display.", "mode.", "future.", "compute.")
_NUMBERS = (bool, int, float, type(None))
_NUMPY_DEFAULTS = {
    **{"edgeitems": 3, "threshold": 1000, "floatmode": "maxprec", "precision": 8, "linewidth": 75},
    **{"nanstr": "nan", "infstr": "inf", "sign": "-", "suppress": False, "legacy": False},
}
_POLARS_DEFAULTS = {
    **{"set_fmt_float": "mixed", "set_thousands_separator": "", "set_decimal_separator": "."},
    "set_trim_decimal_zeros": False,
}
_POLARS_DISPLAY = ("POLARS_FMT_", "POLARS_TABLE_WIDTH")
_POLARS_RESULTS = ("POLARS_AUTO_STRUCTIFY", "POLARS_ENGINE_AFFINITY")


class Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None
    """Given what `read` returned, where that was plain data."""


def _loaded(module: str, read: Callable[[Any], Any]) -> Callable[[], Any]:
    return lambda: (read(sys.modules[module]) or None) if module in sys.modules else None


def _changed(options: Any, defaults: Any) -> dict[str, Any]:
    return {name: value for name, value in sorted(options.items()) if value != defaults.get(name)}


def _pandas_option(name: str, config: Any) -> list[Any] | None:
    value = config._global_config
    for part in name.split("."):
        if not (isinstance(value, dict) and part in value):
            return None
        value = dict.__getitem__(value, part)
    option = config._registered_options.get(name)
    return None if option is None or value is option.defval or value == option.defval else [value]


def _set_pandas_option(name: str, value: list[Any] | None) -> None:
    pandas = importlib.import_module("pandas")
    pandas.set_option(name, *value) if value else pandas.reset_option(name)


def _set_numpy_printing(options: dict[str, Any] | None) -> None:
    importlib.import_module("numpy").set_printoptions(**_NUMPY_DEFAULTS | (options or {}))


def _numpy_errors(numpy: Any) -> list[Any]:
    """Whether an error is ignored or warned of does not change a result. `legacy` changes scalars' text."""
    raising = sorted(kind for kind, mode in numpy.geterr().items() if mode in ("raise", "call"))
    return [*raising, *filter(None, [numpy.get_printoptions()["legacy"]])]


def _polars_variables(prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith(prefixes)}


def _polars_display() -> dict[str, Any] | None:
    state = sys.modules["polars"].Config.state(if_set=True) if "polars" in sys.modules else {}
    numbers = {name: value for name, value in state.items() if name.startswith("set_")}
    return _polars_variables(_POLARS_DISPLAY) | _changed(numbers, _POLARS_DEFAULTS) or None


def _set_polars_display(options: dict[str, Any] | None) -> None:
    config, wanted = importlib.import_module("polars").Config, options or {}
    for name in (_polars_display() or {}).keys() | wanted.keys():
        value = wanted.get(name, _POLARS_DEFAULTS.get(name))
        if name in _POLARS_DEFAULTS or name == "set_float_precision":
            getattr(config, name)(value)
        elif not name.startswith(_POLARS_DISPLAY):
            raise ValueError(f"{name} is not a display option of Polars")
        else:
            config.load(_polars_state(name, value))


def _polars_state(name: str, value: Any) -> str:
    import json

    state = json.loads(sys.modules["polars"].Config.save())
    state["environment"][name] = value
    return json.dumps(state)


def _set_sklearn(options: dict[str, Any] | None) -> None:
    config = importlib.import_module("sklearn._config")
    config.set_config(**config._global_config | (options or {}))


def _matplotlib(matplotlib: Any) -> dict[str, str]:
    now, first = (dict(dict.items(each)) for each in (matplotlib.rcParams, matplotlib.rcParamsOrig))
    changed = _changed(now, first).items()
    return {name: repr(value) for name, value in changed if name not in ("backend", "interactive")}


def _mimetypes(mimetypes: Any) -> list[Any] | None:
    if (known := mimetypes._db) is None:
        return None
    maps = zip(_mime_maps(known), _mime_maps(_system_mimetypes()), strict=True)
    changed = [_changed(*pair) for pair in maps]
    return changed if any(changed) else None


def _mime_maps(database: Any) -> list[Any]:
    return [*database.types_map, database.suffix_map, database.encodings_map]


@functools.cache
def _system_mimetypes() -> Any:
    import mimetypes

    database = mimetypes.MimeTypes(tuple(filter(os.path.isfile, mimetypes.knownfiles)))
    database.read_windows_registry()
    return database


@functools.cache
def _version(package: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _library_thing(name: str) -> Any:
    """It imports nothing, since the name may come from a stored item."""
    parent, _, last = name.rpartition(".")
    owner = _library_thing(parent) if parent and name not in sys.modules else None
    return sys.modules.get(name) or getattr(owner, "__dict__", {}).get(last)


def _variable(owner: str, name: str) -> list[Any] | None:
    try:
        value = vars(_library_thing(owner))[name]
        return [value if type(value) in _NUMBERS else digest_value(value)]
    except (KeyError, TypeError, Unfingerprintable):
        return None


def _set_variable(owner: str, name: str, value: list[Any]) -> None:
    if not name.isupper() or type(value[0]) not in _NUMBERS or owner.split(".")[0] in sys.stdlib_module_names:
        raise ValueError(f"{owner}.{name} is not a limit or a switch of a library")
    setattr(_library_thing(owner), name, value[0])


def _yaml(yaml: Any) -> list[Any]:
    """What has been added to the registries of its loaders and dumpers."""
    return [
        (name, registry, str(key), function)
        for name, cls in sorted(vars(yaml).items())
        if isinstance(cls, type) and name.endswith(("Loader", "Dumper"))
        for registry in ("constructors", "multi_constructors", "representers", "multi_representers")
        for key, function in getattr(cls, f"yaml_{registry}", {}).items()
        if not str(getattr(function, "__module__", "")).startswith("yaml.")
    ]


def _host() -> str:
    import platform

    return platform.node()


_SETTINGS = {
    "the date": Setting(lambda: datetime.date.today().isoformat()),
    "the hash seed": Setting(lambda: str(hash("cachemgr"))),
    "the host's name": Setting(_host),
    "sys.argv": Setting(lambda: list(sys.argv)),
    NUMPY_PRINTING: Setting(
        _loaded("numpy", lambda numpy: _changed(numpy.get_printoptions(), _NUMPY_DEFAULTS)),
        _set_numpy_printing,
    ),
    "NumPy's error handling": Setting(_loaded("numpy", _numpy_errors)),
    POLARS_DISPLAY: Setting(_polars_display, _set_polars_display),
    "Polars' options": Setting(lambda: _polars_variables(_POLARS_RESULTS) or None),
    "scikit-learn's configuration": Setting(
        _loaded("sklearn._config", lambda config: _changed(config.get_config(), config._global_config)),
        _set_sklearn,
    ),
    "Matplotlib's settings": Setting(_loaded("matplotlib", _matplotlib)),
    "the types added to mimetypes": Setting(_loaded("mimetypes", _mimetypes)),
    "PyYAML's constructors and representers": Setting(_loaded("yaml", _yaml)),
    "Pillow's reading of truncated images": Setting(
        _loaded("PIL.ImageFile", lambda module: module.LOAD_TRUNCATED_IMAGES),
        lambda on: setattr(importlib.import_module("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", bool(on)),
    ),
    "the first day of the week": Setting(
        _loaded("calendar", lambda calendar: calendar.firstweekday()),
        lambda day: importlib.import_module("calendar").setfirstweekday(day or 0),
    ),
}


def writable() -> list[str]:
    return [name for name, each in _SETTINGS.items() if each.write]


def setting(name: str) -> Setting:
    if name.startswith(PANDAS_OPTION):
        option = name.removeprefix(PANDAS_OPTION)
        write = functools.partial(_set_pandas_option, option) if option.startswith(_PANDAS_SECTIONS) else None
        return Setting(_loaded("pandas._config.config", functools.partial(_pandas_option, option)), write)
    if name.startswith(VERSION_OF):
        return Setting(functools.partial(_version, name.removeprefix(VERSION_OF)))
    if name.startswith(VARIABLE):
        owner, _, attribute = name.removeprefix(VARIABLE).rpartition(".")
        write = functools.partial(_set_variable, owner, attribute)
        is_number = type(getattr(_library_thing(owner), attribute, "")) in _NUMBERS
        return Setting(functools.partial(_variable, owner, attribute), write if is_number else None)
    if name not in _SETTINGS:
        raise ValueError(f"{name} is not a setting that this release knows")
    return _SETTINGS[name]


def summary(value: Any) -> str | None:
    """An option may be a function, as `display.float_format` is."""
    try:
        return None if value is None else digest_value(value)
    except Unfingerprintable as error:
        raise ValueError(str(error)) from None


def look(name: str) -> object:
    try:
        return summary(setting(name).read())
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{name} cannot be read in this version of its library") from error
