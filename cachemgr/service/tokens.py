"""Who may do what. Only the digests of secrets are kept, so none can reach a log or a reply."""

import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from blake3 import blake3

from cachemgr.errors import InputError


class Role(IntEnum):
    """Each includes those before it."""

    READ = 1
    WRITE = 2
    ADMIN = 3

    @property
    def word(self) -> str:
        return self.name.lower()

    @property
    def variable(self) -> str:
        return f"CACHEMGR_{self.name}_TOKENS"


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role


def digest_token(token: bytes) -> bytes:
    return blake3(token).digest()


class Tokens:
    """False when there are none."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._callers: list[tuple[bytes, Caller]] = []
        for role in Role:
            entries = [entry.strip() for entry in environment.get(role.variable, "").split(",")]
            for number, entry in enumerate(filter(None, entries), start=1):
                name, secret = map(str.strip, entry.split(":", 1)) if ":" in entry else ("", entry)
                if not (secret and secret.isascii() and secret.isprintable()):
                    raise InputError(
                        f"{role.variable}: token {number} needs a secret of printable ASCII characters, "
                        "as secret or name:secret"
                    )
                caller = Caller(name or f"{role.word}-{number}", role)
                # People paste the whole entry as often as its secret.
                self._callers += [(digest_token(os.fsencode(form)), caller) for form in (secret, entry)]

    def __bool__(self) -> bool:
        return bool(self._callers)

    def digests(self) -> list[bytes]:
        return [digest for digest, _ in self._callers]

    def caller(self, token: bytes) -> Caller | None:
        """Every token is compared, in constant time. One that has several roles gets the highest."""
        digest = digest_token(token)
        found = [caller for known, caller in self._callers if hmac.compare_digest(known, digest)]
        return found[-1] if found else None
