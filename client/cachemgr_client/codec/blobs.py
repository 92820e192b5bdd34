"""Batches of records to a blob, and back."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cachemgr.item import MAX_ITEM_BYTES
from cachemgr_client.codec import nodes
from cachemgr_client.codec.decoding import Decoder
from cachemgr_client.codec.errors import Unreadable
from cachemgr_client.codec.framing import FrameWriter, read_frames


class Blob(NamedTuple):
    data: bytes
    records: int
    size: int
    """Before compression."""
    classes: bool
    """It names a class of the user's."""
    pickled: bool
    unstorable: str | None
    """Why it may pass between this run's tasks, but must not be stored."""


class Writer:
    """Encodes each batch as it is added, because later operations may change its records."""

    def __init__(self, classes: Mapping[str, type]) -> None:
        from cachemgr_client.codec.encoding import Encoder

        self.records = 0
        self._encoder = Encoder(classes)
        self._frames = FrameWriter()

    @property
    def size(self) -> int:
        return self._frames.size

    def add(self, batch: list[Any]) -> None:
        self._frames.add(*self._encoder.frame(batch))
        self.records += len(batch)

    def add_columns(self, keys: list[Any], values: list[Any]) -> None:
        """Add a batch of (key, value) pairs without making the tuples."""
        if len(keys) != len(values):
            raise ValueError(f"{len(keys)} keys for {len(values)} values")
        self._frames.add(*self._encoder.frame(keys, values))
        self.records += len(keys)

    def finish(self) -> Blob:
        traits = self._encoder.traits
        unstorable = traits.unstorable
        if self.size > MAX_ITEM_BYTES:
            unstorable = f"it is larger than the limit of {MAX_ITEM_BYTES >> 30} GiB an item"
        return Blob(
            self._frames.finish(), self.records, self.size, traits.classes, traits.pickled, unstorable
        )


class Codec:
    """`classes` are those that the job refers to, by stable names. No other is built without pickle."""

    def __init__(self, classes: Mapping[str, type]) -> None:
        self._classes = dict(classes)

    def writer(self) -> Writer:
        return Writer(self._classes)

    def batches(self, data: bytes | memoryview, *, allow_pickle: bool) -> Iterator[list[Any]]:
        """The batches as they were added."""
        return self._read(data, allow_pickle, as_pairs=False)

    def columns(
        self, data: bytes | memoryview, *, allow_pickle: bool
    ) -> Iterator[tuple[list[Any], list[Any]]]:
        """Each batch of pairs as its keys and its values, however it was added."""
        return self._read(data, allow_pickle, as_pairs=True)

    def record_hashes(self, batch: list[Any]) -> list[int]:
        """A stable 32-bit hash of each record's content, whatever else is in the batch."""
        from cachemgr_client.codec.record_hashes import record_hashes

        return record_hashes(batch)

    def _read(self, data: bytes | memoryview, allow_pickle: bool, *, as_pairs: bool) -> Iterator[Any]:
        try:
            for body, buffers in read_frames(data):
                decoder = Decoder(self._classes, buffers, allow_pickle)
                yield (decoder.pairs if as_pairs else decoder.column)(nodes.unpack(body))
        except Unreadable:
            raise
        except Exception as error:  # made-up bytes can make any constructor raise anything
            raise Unreadable(f"the records cannot be decoded: {type(error).__name__}: {error}") from error
