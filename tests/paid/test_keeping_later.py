"""`keep=True` lifts the general ttl from what it adopts, and leaves a function's own."""

import time

import pytest

import cachemgr_client as cm

WAYS = {
    "rows": lambda f, **options: cm.from_items([1, 2]).map(cm.op(f, **options)).collect(),
    "split": lambda f, **options: cm.from_items([1, 2]).map(cm.op(f, per_record=False, **options)).collect(),
    "call": lambda f, **options: list(map(cm.cached(f, **options), [1, 2])),
    "call as an item": lambda f, **options: list(map(cm.cached(f, per_record=False, **options), [1, 2])),
}


@pytest.mark.slow
def test_the_general_ttl_ends_nothing_that_was_kept_later(log):
    cases = [(way, own) for way in WAYS for own in (None, "1h", "4s")]
    functions = {case: log.costly(str(case), str, 0.02) for case in cases}
    for way, own in cases:
        with cm.configure(ttl="3s", workers=1):
            WAYS[way](functions[way, own], ttl=own)
            WAYS[way](functions[way, own], ttl=own, keep=True)
    assert log.take() == {str(case): 2 for case in cases}

    time.sleep(4.1)

    for way, own in cases:
        assert WAYS[way](functions[way, own], ttl=own, keep=True) == ["1", "2"]
    assert log.take() == {str((way, "4s")): 2 for way in WAYS}
