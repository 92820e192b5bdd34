"""Joins as nested loops, which the product's must equal in values and order."""

HOWS = ["inner", "left", "outer", "semi", "anti"]


def matches(left, right, left_key, right_key, how):
    """Pairs of records, with None for an absent side. A semi or an anti join gives left records."""
    if how in ("semi", "anti"):
        return [a for a in left if any(left_key(a) == right_key(b) for b in right) == (how == "semi")]
    pairs = []
    for a in left:
        found = [(a, b) for b in right if left_key(a) == right_key(b)]
        pairs += found or ([] if how == "inner" else [(a, None)])
    if how == "outer":
        pairs += [(None, b) for b in matches(right, left, right_key, left_key, "anti")]
    return pairs


def nested_join(left, right, on, how="inner"):
    """Of dicts. The rows of a side all have the same fields."""
    on = [on] if isinstance(on, str) else on

    def key(row):
        return [row[name] for name in on]

    def merged(a, b):
        a = a or {name: b[name] if name in on else None for name in left[0]}
        others = [name for name in right[0] if name not in on]
        return a | {f"{name}_right" if name in a else name: b and b[name] for name in others}

    found = matches(left, right, key, key, how)
    return found if how in ("semi", "anti") else [merged(a, b) for a, b in found]


def nested_join_by_key(left, right, how="inner"):
    found = matches(left, right, lambda pair: pair[0], lambda pair: pair[0], how)
    return found if how in ("semi", "anti") else [((a or b)[0], (a and a[1], b and b[1])) for a, b in found]
