"""What a file's name says about its format."""

COMPRESSIONS = ("gz", "bz2", "xz", "zst")
_FORMATS = {
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson"), "jsonl"),
    "json": "json",
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), "workbook"),
}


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
