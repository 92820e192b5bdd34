"""How a hook hands a call of the user's to its handler."""

import sys
from collections.abc import Callable
from typing import Any

from cachemgr_client.side_inputs.native.routing import router
from cachemgr_client.side_inputs.native.tracing import catch_up
from cachemgr_client.side_inputs.threads import current

Handler = Callable[..., None]


def dispatch(handler: Handler, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Called straight from the hook or the stand-in, so the user's frame is two up."""
    if current.muted or not current.watches():
        return
    current.mute(True)
    try:
        caller = sys._getframe(1).f_back
        if router.library:
            catch_up(caller)
        handler(caller, *args, **keywords)
    except (TypeError, ValueError, OSError) as error:
        if error is current.refusal:
            raise
        # The others mean bad arguments, for which the call itself is about to raise.
        if isinstance(error, OSError):  # such as a working directory that has been removed
            for watch in current.watches():
                watch.shared.findings.unstorable = f"what it read could not be observed: {error}"
    finally:
        current.mute(False)
