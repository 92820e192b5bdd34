"""From bytes to text, and what to say when that fails."""

import codecs
import re
from collections.abc import Generator, Iterable
from typing import NamedTuple

from cachemgr.errors import InputError

# In these, a line end, a quote or a delimiter is the same bytes wherever it stands, so a split can be
# decoded alone. Any other encoding is transcoded to UTF-8 before it is cut.
_CUT_AS_STORED = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d|cp437|cp850|koi8-.|mac-roman")
_ERROR_HANDLERS = ("strict", "replace", "ignore", "backslashreplace", "surrogateescape", "surrogatepass")
# Wide characters without a mark would pass for UTF-8, with a NUL between the letters.
_SPACED_BY_NULS = re.compile(rb"(?:[^\0]\0{1,3}){4}|(?:\0{1,3}[^\0]){4}")


class BadLineError(Exception):
    """A fault `lines` lines past a known offset. The message follows the file's name and line."""

    def __init__(self, message: str, lines: int = 0) -> None:
        super().__init__(message)
        self.lines = lines
        self.offset: int | None = None  # where that is not the offset of the split or the window


class UntranscodableError(BadLineError):
    """A fault where the transcoded content ends."""


class Decoding(NamedTuple):
    encoding: str
    errors: str
    transcodes: bool
    offers_errors: bool  # whether the source has an `errors` option to suggest

    @classmethod
    def checked(cls, encoding: str, errors: str = "strict", *, offers_errors: bool = False) -> "Decoding":
        try:
            "".encode(encoding)  # refuses codecs such as "hex", which lookup accepts
            name = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f'encoding={encoding!r} is not a text encoding such as "utf-8", "cp1252" or "utf-16".'
            ) from None
        if errors not in _ERROR_HANDLERS:
            raise InputError(f"errors={errors!r} is not one of {', '.join(_ERROR_HANDLERS)}.")
        return cls(name, errors, not _CUT_AS_STORED.fullmatch(name), offers_errors)

    @property
    def content_encoding(self) -> str:
        return "utf-8" if self.transcodes else self.encoding

    def decode(self, content: bytes) -> str:
        try:
            return content.decode(self.content_encoding, "surrogatepass" if self.transcodes else self.errors)
        except UnicodeDecodeError as error:
            raise BadLineError(self._explain(error), count_lines([content[: error.start]])) from None

    def transcode(self, blocks: Iterable[bytes]) -> Generator[bytes, None, None]:
        """UTF-8, up to the first fault, which is raised once all that precedes it has been yielded."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self.errors)
        remaining = iter(blocks)
        while True:
            block = next(remaining, b"")
            state = decoder.getstate()
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                decoder.setstate(state)
                yield _decodable_prefix(decoder, block).encode("utf-8", "surrogatepass")
                raise UntranscodableError(self._explain(error)) from None
            yield text.encode("utf-8", "surrogatepass")
            if not block:
                return

    def as_marked(self, start: bytes) -> "Decoding":
        """A byte order mark overrules `encoding`, as in a browser. UTF-16 and UTF-32 read their own."""
        if start.isascii() or self.encoding.startswith(("utf-16", "utf-32")):
            return self
        import webencodings

        unmarked = webencodings.lookup("latin1")
        _, found = webencodings.decode(start, unmarked)
        if found is unmarked:
            return self
        return self.checked(found.name, self.errors, offers_errors=self.offers_errors)

    def check_start(self, content: bytes) -> None:
        if self.errors == "strict" and _SPACED_BY_NULS.match(content.removeprefix(codecs.BOM_UTF8)):
            anyway = ', or errors="replace" to read it as it is' if self.offers_errors else ""
            raise BadLineError(
                f"the file has NULs between its letters, so it is not {self.encoding.upper()} text. "
                f'Pass its encoding, such as encoding="utf-16-le", "utf-16-be" or "utf-32"{anyway}.'
            )

    def _explain(self, error: UnicodeError) -> str:
        if not isinstance(error, UnicodeDecodeError) or "BOM" in error.reason:
            name = self.encoding
            return f'there is no byte order mark. Pass encoding="{name}-le" or encoding="{name}-be".'
        byte = error.object[error.start]
        if not self.transcodes and b"\0" in error.object[:512]:
            return (
                f"byte 0x{byte:02x} is not {self.encoding.upper()}, and there are NULs too, so this may not "
                'be text. For Parquet, use read_parquet; for wide characters, pass encoding="utf-16-le".'
            )
        # Latin-1 would read Windows' quotes, dashes and euro sign as control characters.
        other = "utf-8" if self.encoding != "utf-8" else "cp1252" if byte < 0xA0 else "latin-1"
        anyway = ', or errors="replace"' if self.offers_errors else ""
        return (
            f"byte 0x{byte:02x} is not {self.encoding.upper()}. "
            f'Pass the file\'s encoding, such as encoding="{other}"{anyway}.'
        )


def _decodable_prefix(decoder: codecs.IncrementalDecoder, block: bytes) -> str:
    """Halving, because each codec reports positions in a buffer of its own."""
    parts = []
    while len(block) > 1:
        half, state = len(block) // 2, decoder.getstate()
        try:
            parts.append(decoder.decode(block[:half]))
            block = block[half:]
        except UnicodeError:
            decoder.setstate(state)
            block = block[:half]
    return "".join(parts)


def count_lines(blocks: Iterable[bytes]) -> int:
    """The number of line ends."""
    count, previous = 0, b""
    for block in filter(None, blocks):
        count += block.count(b"\n") - (previous == b"\r" and block[:1] == b"\n")
        if b"\r" in block:
            count += block.count(b"\r") - block.count(b"\r\n")
        previous = block[-1:]
    return count


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, only LF, CRLF and CR end a line."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines
