"""The step behind `types=`. Converters are the user's code, so they cannot be an option of the source."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

from cachemgr.errors import InputError

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


def converter(given: Mapping[str, Callable[[str], Any]]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    is_mapping = isinstance(given, Mapping)
    if not is_mapping or not all(isinstance(name, str) and callable(each) for name, each in given.items()):
        raise InputError(f'types={given!r:.80} does not map names to functions, as {{"stars": int}} does.')
    converters = tuple(given.items())

    def types(row: dict[str, Any]) -> dict[str, Any]:
        converted = dict(row)
        for name, convert in converters:
            if name not in row:
                raise InputError(f"types= names {name!r}, but the columns are: {', '.join(row):.300}.")
            try:
                converted[name] = _converted(row[name], convert) if row[name].strip() else None
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                label = getattr(convert, "__name__", "its converter")
                raise InputError(
                    f"in the column {name!r}, {label} cannot convert {row[name]!r:.80} ({error}). "
                    "Mend the cell, or pass a function that reads it in types=."
                ) from error
        return converted

    return types


def _converted(cell: str, convert: Any) -> Any:
    """`bool("False")` would be True, and the classes of times take no text."""
    if convert is bool:
        if (truth := _TRUTHS.get(cell.strip().lower())) is None:
            raise ValueError("it is neither true nor false")
        return truth
    if convert is datetime.date or convert is datetime.datetime or convert is datetime.time:
        return convert.fromisoformat(cell.strip())
    return convert(cell)
