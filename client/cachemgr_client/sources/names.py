"""What a file's name says: its format, its place in the order, and whether it is data at all."""

import glob
import re
from collections.abc import Callable

COMPRESSIONS = ("gz", "bz2", "xz", "zst")
_FORMATS = {
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
    "json": "json",
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("xlsx", "xlsm", "ods"), "workbook"),
}
_MARKER = re.compile(
    r"/(?:_temporary|_spark_metadata|_logs/history)/"
    r"|/(?:_SUCCESS|_(?:started|committed)_(?:vacuum)?[0-9]+|_(?:common_)?metadata)$"
    r"|(?:_\$folder\$|\._COPYING_)$"
)
_DIGITS = re.compile(r"0*([0-9]+)")


def file_name(path: str) -> str:
    """The last part of a path or URL."""
    if path.startswith(("http://", "https://")):
        path = path.partition("?")[0]
    elif "://" in path:
        path = next(part for part in path.split("::") if "://" in part)
    return path.rpartition("/")[2]


def suffixes(path: str) -> tuple[str, str]:
    """The suffix of the format and that of the compression, in lower case. Either may be empty."""
    parts = file_name(path).lower().split(".")[1:]
    compression = parts.pop() if parts and parts[-1] in COMPRESSIONS else ""
    return parts[-1] if parts else "", compression


def format_of(path: str) -> str | None:
    return _FORMATS.get(suffixes(path)[0])


def is_marker(below: str, pattern: str = "") -> bool:
    """Whether Hadoop or Spark left it beside the data. Both are relative to the folder that is listed.

    A pattern with a name that begins in `_` asks for such files.
    """
    return "_" in below and "/_" not in "/" + pattern and _MARKER.search("/" + below) is not None


def natural_key(path: str) -> tuple[str, str]:
    """The order of text, but with 2 before 10."""
    return _DIGITS.sub(lambda digits: f"0{len(digits[1]):c}{digits[1]}", path), path


def literal_root(pattern: str, parent: Callable[[str], str], is_folder: Callable[[str], bool]) -> str:
    """The folder in which a pattern begins. One that exists is taken literally, as in "logs [old]/*.log"."""
    folder = parent(pattern)
    while glob.has_magic(folder) and not is_folder(folder):
        folder = parent(folder)
    return folder
