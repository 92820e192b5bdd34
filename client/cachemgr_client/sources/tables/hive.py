"""Hive-style folders, such as `day=2024-05-01`, whose names are fields of the rows below them."""

import os
import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from cachemgr_client.sources.split import InputFile

TYPES_KEY = b"cachemgr.partition_types.v1"
"""In the metadata of the Parquet files that we write: JSON, with a `type_name` for each such field."""

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "double": float,
    "bool": "True".__eq__,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "decimal": Decimal,
}


@lru_cache(maxsize=1 << 14)
def folder_name(name: str, value: str | None) -> str:
    """No text can leave the folder, hide it, or pass for a missing value."""
    text = _MISSING if value is None else _quoted(value).replace(_MISSING, "%5F" + _MISSING[1:])
    # Windows drops a dot at the end of a name.
    return re.sub(r"^\.|\.$", "%2E", f"{_quoted(name)}={text}")


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass")


def type_name(arrow_type: object) -> str:
    return next((name for name in _PARSERS if str(arrow_type).removeprefix("u").startswith(name)), "string")


def parsed(text: str | None, kind: str) -> Any:
    """A value that its type cannot read, as in a folder that was renamed, stays text."""
    try:
        return None if text is None else _PARSERS.get(kind, str)(text)
    except (ValueError, ArithmeticError):
        return text


def with_fields(files: list[InputFile]) -> list[InputFile]:
    """A field is an integer if it is one for every file: `007` keeps its zeros, and makes `12` text."""
    found = [_fields(file.path) for file in files]
    texts = {
        name
        for each in found
        for name, text in each.items()
        if not _INTEGER.fullmatch("0" if text is None else text)
    }
    return [
        file._replace(
            fields=tuple((name, text, "string" if name in texts else "int") for name, text in each.items())
        )
        for file, each in zip(files, found, strict=True)
    ]


def _fields(path: str) -> dict[str, str | None]:
    fields: list[tuple[str, str | None]] = []
    for folder in reversed(path.partition("::")[0].replace(os.sep, "/").split("/")[:-1]):
        name, equals, text = folder.partition("=")
        if name and equals:
            fields.append((unquote(name), None if text == _MISSING else unquote(text)))
        elif fields:
            break
    return dict(reversed(fields))
