"""Runs a function under an observer, in this process."""

from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.side_inputs.observer import Observer


def observe(function, *memos, **options):
    observer = Observer(memos, **options)
    with observer:
        function()
    return observer.finish()


def names(observed):
    return {side.name for side in observed.side_inputs} if observed else set()


def is_current(observed):
    return SideInputState(None).first_changed(observed.side_inputs) is None
