"""Files with a line for each record."""

from collections.abc import Sequence
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.outputs.output import Batches, Output
from cachemgr_client.outputs.staged import Staged
from cachemgr_client.outputs.values import Unwritable, json_text
from cachemgr_client.sources.names import suffixes


class TextOutput(Output):
    name = "write_text"
    formats = ("csv", "jsonl", "json")

    def _write(self, batches: Batches, staged: Staged) -> None:
        staged.write("", map(text_lines, batches), suffixes(self.path)[1])


class JsonlOutput(Output):
    name = "write_jsonl"
    formats = ("jsonl", "json")

    def _write(self, batches: Batches, staged: Staged) -> None:
        staged.write("", map(json_lines, batches), suffixes(self.path)[1])


def text_lines(batch: Sequence[Any]) -> bytes:
    """A line for each record: a string as it is, bytes as they are, anything else as `print` shows it."""
    try:
        lines = batch
        text = "\n".join(lines)
    except TypeError:
        lines = list(map(_as_text, batch))
        text = "\n".join(lines)
    if not lines:
        return b""
    if text.count("\n") >= len(lines) or "\r" in text:
        broken = next(line for line in lines if "\n" in line or "\r" in line)
        raise InputError(
            f"write_text writes one record a line, but {broken!r:.80} holds a line break. "
            "Use write_jsonl, or flat_map(str.splitlines) first."
        )
    try:
        return (text + "\n").encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise InputError(
            f"write_text cannot write {text[error.start]!r}, half of a surrogate pair, as UTF-8. "
            "Use write_jsonl, which escapes it."
        ) from None


def _as_text(record: object) -> str:
    if isinstance(record, str):
        return record
    if isinstance(record, bytes | bytearray):
        return record.decode("utf-8", "surrogateescape")
    kind: Any = type(record)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        raise InputError(f"write_text cannot write a {kind.__name__}. Map each record to a string first.")
    return str(record)


def json_lines(batch: Sequence[Any]) -> bytes:
    """A line of JSON for each record."""
    try:
        text = "\n".join([*map(json_text, batch), ""])
    except Unwritable as error:
        raise InputError(f"write_jsonl cannot write {error}.") from None
    # Legal in a JSON string, but line ends to many readers.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode("utf-8", "backslashreplace")  # which spells a lone surrogate as JSON does
