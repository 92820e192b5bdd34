"""What an operator asks of a cache, and its answers. No run imports these."""

from dataclasses import dataclass

from cachemgr.item import Item


@dataclass(frozen=True)
class Selection:
    """Items that meet every condition given."""

    job: str | None = None
    operation: str | None = None
    writer: str | None = None
    created_before: float | None = None
    key: str | None = None
    """A key, or the start of one."""

    def matches(self, item: Item) -> bool:
        names = (*item.labels, *(operation.name for operation in item.description.operations))
        return (
            self.job in (None, item.job)
            and self.writer in (None, item.writer)
            and (self.operation is None or self.operation in names)
            and (self.created_before is None or item.created < self.created_before)
            and (self.key is None or item.key.startswith(self.key))
        )


@dataclass(frozen=True)
class Stats:
    items: int
    bytes: int
    """What the cache takes of its disk, and what the size limit counts."""
    max_size: int
    bookkeeping: int = 0
    """The part of `bytes` that is databases and folders, and no item's."""


@dataclass(frozen=True)
class Pruned:
    expired: int
    evicted: int
    orphans: int
    """Files that killed writers had left."""
    freed_bytes: int


@dataclass(frozen=True)
class Verified:
    items: int
    damaged: tuple[str, ...]
    """The keys of the items whose files are missing or altered."""
    orphans: int
    repaired: bool
