"""What run history keeps of a fingerprint, and the explanation of a change from two of those.

A value's digest is salted with the code that holds it, which history does not give away, and cut
to 16 bits, which thousands of guesses share. Values are compared only while that code is the same.
"""

from collections.abc import Mapping

from .reach import Unit
from .tokens import seal
from .walk import Walk

MAX_PARTS = 400
_MAX_NAME = 160
_MAX_ROUTE = 5
_DECLARATIONS = ("version:", "declared")


def parts_of(walk: Walk) -> dict[str, str]:
    parts = {"all": seal("all", [walk.digest()]).hex()[:4]}
    parts.update((f"package:{name}", version) for name, version in sorted(walk.packages.items()))
    for options in walk.declared.values():
        if options.version is not None:
            parts[f"version:{options.name}"[:_MAX_NAME]] = seal("version", [options.version]).hex()[:8]
    declared = [sorted(options.files + options.env) for options in walk.declared.values()]
    parts["declared"] = seal("declared", [names for names in declared if names]).hex()[:8]
    limit = len(parts) + MAX_PARTS
    for unit in (walk.root, *walk.units.values()):
        if len(parts) >= limit:
            break
        salt = unit.scope.version or unit.code
        code = seal("code", [salt]).hex()[:8]
        if unit is not walk.root and not unit.scope.version:
            parts[_unused(f"code:{_route(unit)}", parts)] = f"{code} {unit.file[:_MAX_NAME]}"
            if unit.workings:
                workings = seal("workings", [salt, unit.workings]).hex()[:4]
                parts[_unused(f"workings:{_route(unit)}", parts)] = f"{workings} {unit.file[:_MAX_NAME]}"
        for name, token in unit.values.items():
            if len(parts) < limit:
                parts[_unused(f"value:{name}", parts)] = f"{seal('value', [salt, token]).hex()[:4]} {code}"
    return parts


def _unused(key: str, parts: Mapping[str, str]) -> str:
    key = numbered = key[:_MAX_NAME]
    count = 1
    while numbered in parts:
        count += 1
        numbered = f"{key}#{count}"
    return numbered


def _route(unit: Unit) -> str:
    names = [unit.name]
    while unit.parent is not None and unit.parent.parent is not None:
        unit = unit.parent
        if len(names) == _MAX_ROUTE:
            names.append("...")
            break
        if names[-1] != unit.name and not names[-1].startswith(f"{unit.name}."):
            names.append(unit.name)
    return " -> ".join(reversed(names))


def differences(old_parts: Mapping[str, str], new_parts: Mapping[str, str]) -> list[tuple[str, str]]:
    """Why two fingerprints differ, as kinds of reason with their details."""
    found: list[tuple[str, str]] = []
    vague: list[tuple[str, str]] = []
    for key, new in new_parts.items():
        old = old_parts.get(key)
        if old is None or old == new:
            continue
        sort, name = _split(key)
        (old_digest, _, old_rest), (digest, _, rest) = old.partition(" "), new.partition(" ")
        if sort == "package":
            found.append(("package-changed", f"{name} {old} -> {new}"))
        elif sort == "version":
            found.append(("code-changed", f"the version of {name}"))
        elif sort == "declared":
            found.append(("code-changed", "the declared files or env"))
        elif sort in ("code", "workings") and digest != old_digest:
            place = f"{name} ({rest})" if _is_file(rest) else name
            (found if sort == "code" else vague).append(("code-changed", place))
        elif sort == "value" and rest == old_rest:
            gained = (part for part in new_parts if part.startswith(f"{key}.") and part not in old_parts)
            found.append(("value-changed", _split(next(gained, key))[1]))
    if old_parts.get("package:python", "") != new_parts.get("package:python", ""):
        # All code differs between interpreters.
        found = [reason for reason in found if reason[0] == "package-changed"] or found
    if any(old_parts.get(key) != new_parts[key] for key in new_parts if key.startswith(_DECLARATIONS)):
        # A declaration is part of the value that holds its function.
        found = [reason for reason in found if reason[0] != "value-changed"]
    values = [name for kind, name in found if kind == "value-changed"]
    # `Config.width` says all that `Config` does, and that the default `width` of its constructor does.
    implied = {("value-changed", part) for name in values if "." in name for part in name.rsplit(".", 1)}
    found = [reason for reason in dict.fromkeys(found or vague) if reason not in implied]
    if found or old_parts.get("all") == new_parts.get("all"):
        return found
    return _comings_and_goings(old_parts, new_parts)


def _is_file(name: str) -> bool:
    """Not `<stdin>`, nor the number that a notebook gives a cell."""
    return bool(name) and name[0] != "<" and not name.removesuffix(".py").isdigit()


def _split(key: str) -> tuple[str, str]:
    sort, _, name = key.partition(":")
    return sort, name.partition("#")[0]


def _comings_and_goings(old: Mapping[str, str], new: Mapping[str, str]) -> list[tuple[str, str]]:
    for keys, verb in (([k for k in new if k not in old], "new"), ([k for k in old if k not in new], "gone")):
        for wanted in ("version", "code", "package", "value"):
            if names := [name for sort, name in map(_split, keys) if sort == wanted]:
                kind = "code" if wanted == "version" else wanted
                return [(f"{kind}-changed", f"{names[0]} is {verb}")]
    return [("code-changed", "something that the operation reaches")]
