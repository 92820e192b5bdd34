"""The key of a record, and the bytes of a result."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from blake3 import blake3

from cachemgr.item import MAX_ITEM_BYTES
from cachemgr_client.codec import classes as instances
from cachemgr_client.codec.errors import Unreadable, Unsendable
from cachemgr_client.codec.nodes import ATOM_TYPES, NeedsPickle, Traits
from cachemgr_client.codec.rows import marks
from cachemgr_client.codec.rows.building import Builder
from cachemgr_client.codec.rows.flattening import KeyFlattener, Shapes, ValueFlattener, is_plain
from cachemgr_client.fingerprint import Unfingerprintable, digest_value
from cachemgr_client.fingerprint.modules import published_name

KEY_BYTES = 16
_CHUNK = 1024  # records looked through together: few enough to stay in the processor's cache
_NO_KEY = marks.mark(marks.DIGEST)
_NO_KEY_PACKED = marks.pack(_NO_KEY)
_UNSTAMPED = bytes(marks.STAMP_BYTES)


def _class_fingerprint(kind: type) -> str | None:
    try:
        return digest_value(kind)
    except Unfingerprintable:
        return None


class RowCodec:
    """Threads may share one. It asks for each class's digest once, so it lasts as long as a fingerprint.

    classes: those that the job refers to, by stable names. No other is built without pickle.
    class_digest: what changes with a class's fields and code; None if that cannot be told.
    """

    def __init__(
        self, classes: Mapping[str, type], class_digest: Callable[[type], str | None] = _class_fingerprint
    ) -> None:
        self._classes = dict(classes)
        self._names = instances.names_of(classes)
        self._class_digest = class_digest
        self._stamps: dict[type, bytes | None] = {}
        self._key_shapes = Shapes(self._mark_in_key)
        self._value_shapes = Shapes(self._mark_in_value)
        self._builder = Builder(self._marked_class)

    def keys(self, records: list[Any]) -> list[bytes | None]:
        """Each record's key, whatever else is in the list. None where no key would be exact."""
        return [
            None if packed == _NO_KEY_PACKED else blake3(packed).digest(KEY_BYTES)
            for flats, _ in self._chunks(records)
            for packed in marks.pack_each(flats)
        ]

    def digest(self, records: list[Any]) -> str | None:
        """Equal for two lists just when their keys are. None if a record has no key."""
        hasher = blake3(b"rows %d\0" % marks.VERSION)
        for flats, exact in self._chunks(records):
            if not exact:
                return None
            hasher.update(marks.pack_joined(flats))
        return hasher.hexdigest()

    def encode(self, value: Any) -> tuple[bytes, bool]:
        """The bytes, and whether they hold a pickle. Raises `Unsendable` unless they can be stored."""
        try:
            if type(value) in ATOM_TYPES or is_plain([value], unshared=True):
                form, flat = marks.TREE, value
            else:
                form, flat = ValueFlattener(self._value_shapes).row(value)
        except (NeedsPickle, RecursionError):
            form, flat = marks.PICKLE, self._pickled(value)
        try:
            data = b"%c%b" % (form, marks.pack(flat))
        except ValueError as error:  # msgpack's own limit on a length
            raise Unsendable(f"it is too large: {error}") from error
        if len(data) > MAX_ITEM_BYTES:
            raise Unsendable(f"it is larger than the limit of {MAX_ITEM_BYTES >> 30} GiB an item")
        return data, form == marks.PICKLE

    def decode(self, data: bytes, *, allow_pickle: bool) -> Any:
        """A fresh copy. Raises `Unreadable`, also if a class of the user's in it has changed since."""
        try:
            form = data[0]
            if form == marks.TREE:
                return self._builder.tree(data[1:])
            if form == marks.GRAPH:
                return self._builder.graph(data[1:])
            if form != marks.PICKLE:
                raise Unreadable(f"the row has format {form:#x}; this cachemgr reads version {marks.VERSION}")
            if not allow_pickle:
                raise Unreadable("the row is pickled, and allow_pickle is off")
            return self._unpickled(*self._builder.tree(data[1:]))
        except Unreadable:
            raise
        except Exception as error:  # made-up bytes can make any constructor raise anything
            raise Unreadable(f"the row cannot be decoded: {type(error).__name__}: {error}") from error

    def _chunks(self, records: list[Any]) -> Iterator[tuple[list[Any], bool]]:
        """The records ready to be packed, and whether all of a chunk have a key."""
        for start in range(0, len(records), _CHUNK):
            chunk = records[start : start + _CHUNK]
            if is_plain(chunk):
                yield chunk, True
            else:
                flattener = KeyFlattener(self._key_shapes)
                flats = [_flat_or_digest(record, flattener) for record in chunk]
                yield flats, not any(flat is _NO_KEY for flat in flats)

    def _stamp(self, kind: type) -> bytes | None:
        if kind not in self._stamps:
            digest = self._class_digest(kind)
            self._stamps[kind] = None if digest is None else blake3(digest.encode()).digest(marks.STAMP_BYTES)
        return self._stamps[kind]

    def _stamp_in_value(self, kind: type) -> bytes:
        """A library's classes have none, so that a kept result outlives an upgrade."""
        return _UNSTAMPED if published_name(kind) else self._stamp(kind) or b""

    def _mark_in_key(self, kind: type) -> Any:
        if (stamp := self._stamp(kind)) is None:
            raise Unfingerprintable(kind.__qualname__)
        return marks.mark(marks.INSTANCE, stamp + kind.__qualname__.encode())

    def _mark_in_value(self, kind: type) -> Any:
        if kind not in self._names:
            raise NeedsPickle
        return marks.mark(marks.INSTANCE, self._stamp_to_store(kind) + self._names[kind].encode())

    def _stamp_to_store(self, kind: type) -> bytes:
        if not (stamp := self._stamp_in_value(kind)):
            raise Unsendable(f"it holds a {kind.__qualname__}, a class in which a change could not be seen")
        return stamp

    def _marked_class(self, data: bytes) -> type:
        stamp, name = data[: marks.STAMP_BYTES], data[marks.STAMP_BYTES :].decode()
        if name not in self._classes:
            raise Unreadable(f"the row holds a {name}, a class that this job does not refer to")
        self._check(self._classes[name], stamp)
        return self._classes[name]

    def _check(self, kind: type, stamp: bytes) -> None:
        if self._stamp_in_value(kind) != stamp:
            raise Unreadable(f"the row holds a {kind.__qualname__}, a class that has changed since")

    def _pickled(self, value: Any) -> list[bytes]:
        """The user's classes are pickled apart, to be checked before an instance is made."""
        from cachemgr_client.codec.pickling import Pickling

        traits = Traits()
        pickling = Pickling(self._classes, self._names, traits)
        data = pickling.dumps([value])
        own = [kind for kind in traits.met if not published_name(kind) and kind.__module__ != "builtins"]
        stamps = b""
        if own and not traits.unstorable:
            stamps = pickling.dumps([(kind, self._stamp_to_store(kind)) for kind in own])
        if traits.unstorable:
            raise Unsendable(traits.unstorable)
        return [stamps, data]

    def _unpickled(self, stamps: bytes, data: bytes) -> Any:
        from cachemgr_client.codec.pickling import loads

        for kind, stamp in loads(stamps, self._classes) if stamps else ():
            self._check(kind, stamp)
        [value] = loads(data, self._classes)
        return value


def _flat_or_digest(record: Any, flattener: KeyFlattener) -> Any:
    """The fallback takes the whole record, since it numbers cycles and sentinels as it meets them."""
    try:
        try:
            return flattener.record(record)
        except (NeedsPickle, RecursionError):
            return marks.mark(marks.DIGEST, digest_value(record).encode())
    except Unfingerprintable:
        return _NO_KEY
