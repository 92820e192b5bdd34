"""What a call left changed in the process, so that a hit can leave the same."""

import base64
import importlib
import json
from typing import Any

from cachemgr_client.side_inputs import ambient
from cachemgr_client.side_inputs.ambient import settings
from cachemgr_client.side_inputs.ambient.generators import SHARED, State
from cachemgr_client.side_inputs.process.notes import nested, note_seeding
from cachemgr_client.side_inputs.threads import unobserved

_FORMAT = 1


def of_generator(name: str, state: State, *, reseeded: bool) -> list[Any]:
    return [_FORMAT, ambient.GENERATOR, name, [*state.plain, reseeded]]


def of_setting(name: str, value: Any) -> list[Any] | None:
    """None where a hit could not repeat the change."""
    try:
        plain = json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return None
    return [_FORMAT, ambient.SETTING, name, value] if plain and settings.setting(name).write else None


def apply_effects(effects: Any) -> None:
    """Raises ValueError, and changes nothing, if they are not what a watch would have recorded."""
    undo: list[Any] = []
    with unobserved():
        try:
            for effect in effects or ():
                _apply(effect, undo)
        except Exception as error:  # each library has its own way to refuse a value
            for write, value in reversed(undo):
                write(value)
            raise ValueError(
                f"the changes that it makes to the process cannot be repeated: {error}"
            ) from None


def _apply(effect: Any, undo: list[Any]) -> None:
    version, kind, name, value = effect
    if version != _FORMAT or kind not in (ambient.GENERATOR, ambient.SETTING):
        raise ValueError("they are in an unknown format")
    if kind == ambient.GENERATOR:
        shared, (words, spare, reseeded) = SHARED[name], value
        importlib.import_module(shared.module)
        before = shared.state()
        if reseeded:
            note_seeding(name, nested.get())
        shared.restore(State(base64.b64decode(words, validate=True), None if spare is None else float(spare)))
        undo += [(shared.restore, before)] if before else []
        return
    setting = settings.setting(name)
    if setting.write is None:
        raise ValueError(f"{name} is not to be set")
    for notes in nested.get():
        notes.uses(name)
    undo.append((setting.write, setting.read()))
    setting.write(value)
