"""Outputs behind fsspec URLs. Drafts are local, since closing a remote file commits it, whole or not."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from cachemgr_client.outputs.staged import Staged, temporary_name, writing
from cachemgr_client.sources import InputFile, remote

_BLOCK_SIZE = 8 << 20


class StagedRemotely(Staged):
    def __init__(self, output: str) -> None:
        import tempfile

        with writing(output):
            self._system, path = remote.filesystem(output)
        self._root = path.rstrip("/")
        super().__init__(output, tempfile.gettempdir(), 0o700)

    def place(self, member: str) -> None:
        system, draft, target = self._system, self.draft(member), self._path(member)
        if _is_same(system, draft, target):
            return
        if _is_s3(system) and not os.path.getsize(draft):
            self._commits.append(partial(system.pipe_file, target, b""))
        elif _is_s3(system):
            self._upload_in_parts(draft, target)
        elif system.async_impl:  # another object store, where an upload is atomic and a move is a copy
            self._commits.append(partial(system.put_file, draft, target))
        else:
            folder = target[: target.rfind("/") + 1]
            hidden = folder + temporary_name()
            system.makedirs(folder, exist_ok=True)
            self._undoings.append(partial(system.rm_file, hidden))
            system.put_file(draft, hidden)
            self._commits.append(partial(system.mv, hidden, target))

    def _upload_in_parts(self, draft: str, target: str) -> None:
        """The object appears when the upload is completed, which takes only the right to put that key."""
        upload = self._system.open(target, "wb", autocommit=False)
        self._undoings.append(upload.discard)
        with upload:
            for block in _blocks(draft):
                upload.write(block)
        self._commits.append(upload.commit)

    def members(self) -> list[str]:
        found = self._system.find(self._root + "/")
        return [name.removeprefix(self._root + "/") for name in found]

    def remove(self, member: str) -> None:
        self._commits.append(partial(self._system.rm_file, self._path(member)))

    def _path(self, member: str) -> str:
        return f"{self._root}/{member}" if member else self._root


def is_input(url: str, inputs: Sequence[InputFile]) -> bool:
    """Whether the job reads the object, or an object in one of the folder's partitions."""
    system, path = remote.filesystem(url)
    names = {url.rstrip("/"), system.unstrip_protocol(path).rstrip("/")}
    below = (
        file.location[len(name) :] for name in names for file in inputs if file.location.startswith(name)
    )
    return any(not rest or (rest[0] == "/" and "=" in rest.split("/")[1]) for rest in below)


def is_folder(url: str) -> bool:
    system, path = remote.filesystem(url)
    with suppress(OSError):
        return bool(system.info(path)["type"] == "directory")
    return False


def obstacle(url: str) -> str | None:
    """Why nothing can be written at a URL. A policy that forbids listing may still allow a put."""
    if remote.is_web(url):
        return "a web server takes no files"
    system, path = remote.filesystem(url)
    if _is_s3(system):
        bucket, _, key = path.partition("/")
        try:
            system.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        except FileNotFoundError:
            return f"the bucket {bucket} does not exist"
        except PermissionError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") != "AccessDenied":
                raise  # the keys themselves are wrong
    return None


def _is_s3(system: Any) -> bool:
    return hasattr(system, "call_s3")


def _blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, _BLOCK_SIZE), b"")


def _is_same(system: Any, draft: str, target: str) -> bool:
    """An object that cannot be read counts as different."""
    import hashlib

    try:
        details = system.info(target)
        if details["size"] != os.path.getsize(draft):
            return False
        with open(draft, "rb") as file:
            ours = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False))
        # S3's ETag for an upload of one part saves the download.
        if details.get("ETag") == f'"{hashlib.md5(ours.digest(), usedforsecurity=False).hexdigest()}-1"':
            return True
        with system.open(target, "rb", block_size=_BLOCK_SIZE) as file:
            return all(file.read(len(block)) == block for block in _blocks(draft))
    except OSError:
        return False
