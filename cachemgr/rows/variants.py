"""Which of the rows stored under one key count. Lookups and merges follow this one rule."""

from cachemgr.items.removal import MAX_VARIANTS
from cachemgr.rows.group import Group, Stored, created_at

Variant = tuple[Group, Stored, str]
"""With its pack's key, or "" in the journal."""


def is_expired(group: Group, stamp: int, now: float) -> bool:
    expiry = group.terms.expiry(created_at(stamp))
    return expiry is not None and expiry <= now


def current(variants: list[Variant], now: float) -> list[Variant]:
    """Newest first, without those that were replaced, forgotten or crowded out, or have expired.

    Of two with one stamp, the later in the list is the newer.
    """
    live, seen, spare = [], set(), MAX_VARIANTS
    oldest_first = sorted(variants, key=lambda variant: (variant[1][4], variant[0].forgets))
    for variant in reversed(oldest_first):
        group, row, _ = variant
        if group.forgets:
            break
        if (group.name, row[3]) not in seen and not is_expired(group, row[4], now):
            seen.add((group.name, row[3]))
            spare -= not group.terms.keep
            if group.terms.keep or spare >= 0:
                live.append(variant)
    return live
