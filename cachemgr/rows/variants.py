"""Which of the rows stored under one key count. Lookups and merges follow this one rule."""

from cachemgr.items.removal import MAX_VARIANTS
from cachemgr.rows.group import Group, Stored, created_at

Variant = tuple[Group, Stored, str]
"""With its pack's key, or "" in the journal."""


def is_expired(group: Group, stamp: int, now: float) -> bool:
    expiry = group.terms.expiry(created_at(stamp))
    return expiry is not None and expiry <= now


def current(variants: list[Variant], now: float, with_expired: bool = False) -> list[Variant]:
    """Newest first, without those that were replaced, forgotten or crowded out.

    Of two with one stamp, the later in the list is the newer. Expired ones come last, if at all.
    """
    live, expired, seen, spare = [], [], set(), MAX_VARIANTS
    oldest_first = sorted(variants, key=lambda variant: (variant[1][4], variant[0].forgets))
    for variant in reversed(oldest_first):
        group, row, _ = variant
        if group.forgets:
            break
        if (group.name, row[3]) in seen:
            continue
        seen.add((group.name, row[3]))
        if is_expired(group, row[4], now):
            expired.append(variant)
            continue
        spare -= not group.terms.keep
        if group.terms.keep or spare >= 0:
            live.append(variant)
    return live + expired[:MAX_VARIANTS] if with_expired else live
