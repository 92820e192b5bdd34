"""Sources whose records are made of text."""

import codecs
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, ClassVar

from cachemgr.errors import CacheError, InputError
from cachemgr_client.sources import content, remote
from cachemgr_client.sources.cutting import RecordEnd, line_end, next_split, reach, size_through
from cachemgr_client.sources.decoding import BadLineError, Decoding, UntranscodableError
from cachemgr_client.sources.known_cuts import Cuts, cuts_ahead, cuts_that_stand
from cachemgr_client.sources.paths import describe
from cachemgr_client.sources.source import Paths, Reading, Source
from cachemgr_client.sources.split import InputFile, Layout, Scan, Split, origin_of
from cachemgr_client.sources.unpacking import DamagedFileError
from cachemgr_client.sources.window import Window
from cachemgr_estimator.units import parse_size

_HEAD_SIZE = 1 << 20
_END_OF_FILE = b"\x1a"
"""Ctrl-Z, which DOS and its heirs leave."""
_MARKED = "byte order mark"
"""Begins the layout of a file whose mark overrules a single-byte `encoding`, so that its content is UTF-8."""


class LineSource(Source):
    is_plain = True
    decoding: Decoding
    tail_size: int = 1 << 14
    """How much of a file's end `_rows_end` sees."""
    cuts_blindly: ClassVar[bool] = True
    """Whether cuts from an arbitrary offset soon meet the true ones."""

    def __init__(self, paths: Paths, decoding: Decoding, split_size: float | str, **fields: object) -> None:
        try:
            size = parse_size(split_size)
        except ValueError as error:
            raise InputError(f"split_size: {error}.") from None
        if not 1 <= size < 1 << 62:
            raise InputError(f'split_size={split_size!r} is out of range. Pass a size such as "4MiB".')
        super().__init__(paths, decoding=decoding, split_size=size, **fields)

    @abstractmethod
    def _parse(
        self, data: bytes, decoding: Decoding, layout: Layout, batch_size: int, reading: Reading
    ) -> Iterator[list[Any]]:
        """A split's records, or `BadLineError`."""

    @abstractmethod
    def _record_lines(self, data: bytes, decoding: Decoding, layout: Layout) -> Iterator[int]:
        """For each record of a split, how many of the split's lines precede it."""

    def _take_header(self, window: Window, decoding: Decoding) -> Layout:
        return ()

    def _record_end(self, decoding: Decoding, layout: Layout) -> RecordEnd:
        return line_end

    def _rows_end(self, tail: bytes, is_whole: bool, decoding: Decoding, layout: Layout) -> int:
        """How many of the last bytes belong to records. With `is_whole`, only the header precedes them."""
        return len(tail)

    def _tag(self, data: memoryview, decoding: Decoding, layout: Layout) -> Layout:
        """`REVISED`, `DOUBTFUL` or, for nearly every split, nothing."""
        return ()

    def scan(
        self, file: InputFile, earlier: Scan | None, spool: content.Spool | None, ahead: Cuts | None = None
    ) -> Scan:
        """`ahead` is what `cuts_within` has found."""
        with self._opened(file) as (window, layout, is_sequential):
            start, record_end = window.offset, self._record_end(*self._parts(layout))
            known = ahead or {}
            if not (known or is_sequential or remote.is_url(file.location)):
                known = self._known_cuts(file, earlier, start, layout)
            # These were found without regard to a footer.
            end, seen = file.size - self.tail_size, reach(self.split_size)
            known = {at: cut for at, cut in known.items() if at + max(cut[0], seen) < end}
            splits: list[tuple[int, str]] = []
            while True:
                offset = window.offset
                while offset in known:
                    splits.append(known[offset])
                    offset += splits[-1][0]
                if offset != window.offset:
                    window.restart(content.blocks_from(file.location, offset), offset)
                    self._trim_end(window, start, layout)
                if (data := next_split(window, self.split_size, record_end)) is None:
                    break
                splits.append((len(data), self._origin(layout, data)))
                # A file's first split is as quickly read from the file.
                if spool and is_sequential and len(splits) > 1:
                    spool.keep(splits[-1][1], data)
                # What was the file's end stays so, though it has grown: the last line may be half written.
                if not window.fill(1):
                    known = {}
        sizes, origins = tuple(size for size, _ in splits), tuple(origin for _, origin in splits)
        return Scan("", layout, start, sizes, origins, is_sequential=is_sequential)

    def _known_cuts(self, file: InputFile, earlier: Scan | None, start: int, layout: Layout) -> Cuts:
        known: Cuts = {}
        if earlier and (earlier.start, earlier.layout) == (start, layout):
            known = cuts_that_stand(file.location, earlier, self.split_size)
        if self.cuts_blindly:
            rest = start + sum(size for size, _ in known.values())
            origin = partial(self._origin, layout)
            known |= cuts_ahead(file, rest, self.split_size, self._record_end(*self._parts(layout)), origin)
        return known

    def cuts_within(self, file: InputFile, start: int, stop: int) -> Cuts:
        """Cut blindly from `start` on. A fault is an artefact of that, or else `scan` meets it again."""
        cuts: Cuts = {}
        with self._opened(file) as (window, layout, is_sequential), suppress(BadLineError):
            if is_sequential:
                return {}
            if start > window.offset:
                window.restart(content.blocks_from(file.location, start), start)
            record_end = self._record_end(*self._parts(layout))
            while (offset := window.offset) < stop:
                if (data := next_split(window, self.split_size, record_end)) is None or not window.fill(1):
                    break
                cuts[offset] = (len(data), self._origin(layout, data))
        return cuts

    def head(self, file: InputFile, count: int) -> list[Any]:
        with self._opened(file) as (window, layout, _):
            decoding, own = self._parts(layout)
            data = window.peek(size_through(window, _HEAD_SIZE, self._record_end(decoding, own)))
            return next(self._parse(data, decoding, own, count, Reading()), []) if data else []

    @contextmanager
    def _opened(self, file: InputFile) -> Iterator[tuple[Window, Layout, bool]]:
        """A window on the records alone. A fault within the block is placed by the window's offset."""
        window = None
        try:
            window, decoding, is_sequential = content.open_content(file.location, self.decoding)
            decoding.check_start(first := window.peek(16))
            # The mark belongs to no split: the same bytes further down a file would be a character.
            if first.startswith(codecs.BOM_UTF8) and decoding.content_encoding == "utf-8":
                window.take(len(codecs.BOM_UTF8))
            marked = (_MARKED,) if decoding.content_encoding != self.decoding.content_encoding else ()
            layout = marked + self._take_header(window, self._parts(marked)[0])
            self._trim_end(window, window.offset, layout)
            yield window, layout, is_sequential
        except OSError as error:
            raise InputError(describe(file.path, error)) from error
        except DamagedFileError as error:
            raise InputError(f"{file.path} {error}") from None
        except BadLineError as error:
            offset = window.offset if window and error.offset is None else error.offset
            at = None if isinstance(error, UntranscodableError) else offset
            raise InputError(f"{self._place(file, at, error.lines)}: {error}") from None
        finally:
            if window:
                window.close()

    def _trim_end(self, window: Window, start: int, layout: Layout) -> None:
        def kept(tail: bytes, offset: int) -> int:
            if (bare := tail.rstrip(b"\r\n")).endswith(_END_OF_FILE):
                tail = bare.rstrip(_END_OF_FILE)
            try:
                return self._rows_end(tail, offset == start, *self._parts(layout))
            except BadLineError as error:
                error.offset = offset
                raise

        window.trim_end(self.tail_size, kept)

    def _parts(self, layout: Layout) -> tuple[Decoding, Layout]:
        """What decodes the content, and the layout that `_take_header` gave."""
        if layout[:1] == (_MARKED,):
            return self.decoding._replace(encoding="utf-8"), layout[1:]
        return self.decoding, layout

    def _origin(self, layout: Layout, data: memoryview) -> str:
        return origin_of(data, layout + self._tag(data, *self._parts(layout)))

    def read(self, split: Split, batch_size: int) -> Reading:
        reading = Reading()
        batches = self._parse(
            content.load(split, self.decoding), *self._parts(split.layout), batch_size, reading
        )
        reading.batches = self._placing_faults(batches, split)
        return reading

    def _placing_faults(self, batches: Iterator[list[Any]], split: Split) -> Iterator[list[Any]]:
        try:
            yield from batches
        except BadLineError as error:
            raise InputError(f"{self._place(split, split.offset, error.lines)}: {error}") from None

    def locate(self, split: Split, index: int) -> str:
        try:
            lines = self._record_lines(content.load(split, self.decoding), *self._parts(split.layout))
            return self._place(split, split.offset, next(islice(lines, index, None)))
        except (CacheError, BadLineError, StopIteration):
            return split.path

    def _place(self, file: InputFile | Split, offset: int | None, lines: int) -> str:
        try:
            return f"{file.path}, line {content.line_at(file.location, self.decoding, offset) + lines}"
        except (OSError, DamagedFileError):
            return file.path
