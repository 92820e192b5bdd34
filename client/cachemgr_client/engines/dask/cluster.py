"""A Dask cluster as a run sees it: a client, and the caches on its workers' disks.

Dask is imported, and a local cluster started, only when a run has something to ask of it.
"""

import atexit
import importlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakSet

from cachemgr.description import Operation
from cachemgr.errors import CacheError, InputError, MissingItemError, UnavailableError
from cachemgr.item import Departure, Item
from cachemgr_client.engines.dask.hosts import HostSettings, ask_cache, worker_host
from cachemgr_client.settings import Settings
from cachemgr_client.storage.tiers import host_name

_lock = threading.Lock()
_clients: dict[object, Any] = {}
_abandoned = WeakSet[Any]()
"""Clients whose workers may still be busy with tasks that nobody waits for."""


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.host_settings = HostSettings.of(settings)
        self._driver_host = host_name(settings.dir)

    @cached_property
    def client(self) -> Any:
        # A cluster object, such as a `LocalCluster`, stands for its address.
        engine: Any = getattr(self._settings.engine, "scheduler_address", self._settings.engine)
        try:
            distributed: Any = importlib.import_module("distributed")
        except ImportError:
            raise InputError('the Dask engine needs the extra: pip install "cachemgr[dask]"') from None
        from cachemgr_client.engines.dask.draws import give_dask_its_own_generator

        give_dask_its_own_generator()
        if not isinstance(engine, str):
            return engine
        with _lock:
            if engine == "dask":
                return _users_client(distributed) or _own_client(distributed, self._settings.worker_count)
            if engine not in _clients or _clients[engine].status != "running":
                try:
                    _clients[engine] = distributed.Client(
                        engine, timeout=self._settings.limits.connect_seconds, set_as_default=False
                    )
                except (OSError, ValueError) as error:
                    raise CacheError(f"no Dask scheduler answers at {engine}: {error}") from None
            return _clients[engine]

    @cached_property
    def hosts(self) -> dict[str, list[str]]:
        """The workers' addresses, by host."""
        hosts: dict[str, list[str]] = {}
        for address, host in self.client.run(worker_host, self.host_settings, on_error="return").items():
            if isinstance(host, ImportError):
                raise CacheError(f"the Dask worker {address} needs cachemgr installed: {host}")
            if isinstance(host, str):
                hosts.setdefault(host, []).append(address)
        return hosts

    def note_abandoned(self) -> None:
        _abandoned.add(self.client)

    def forget_hosts(self) -> None:
        vars(self).pop("hosts", None)

    @property
    def shares_the_drivers_cache(self) -> bool:
        return set(self.hosts) == {self._driver_host}

    def map(self, function: Callable[[Any], Any], arguments: list[Any]) -> Iterable[Any]:
        calls = [partial(_scan, function, argument) for argument in arguments]
        scans: list[Any] = self.client.gather([self.client.submit(call, key=_scan_key()) for call in calls])
        for fault in (scan for scan in scans if isinstance(scan, InputError)):
            raise fault
        return scans

    def ask(self, method: str, *arguments: Any, hosts: Iterable[str] | None = None) -> dict[str, Any]:
        """Call a method of each host's cache. A host that fails is left out; the driver's is its own tier."""
        chosen = set(self.hosts if hosts is None else hosts) & set(self.hosts) - {self._driver_host}
        if not chosen:
            return {}
        try:
            # Dask tries for half a minute to reach a worker that has gone.
            alive = self.client.nthreads()
            living = {host: address for host in chosen for address in self.hosts[host] if address in alive}
            asked = {address: host for host, address in living.items()}
            answers = self.client.run(
                ask_cache, self.host_settings, method, arguments, workers=list(asked), on_error="ignore"
            )
        except OSError as error:
            raise UnavailableError(str(error)) from None
        return {asked[address]: answer for address, answer in answers.items()}


class WorkerCaches:
    """The reading half of the `Cache` protocol, over all the workers' disks."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def lookup(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[list[Item]]:
        found: list[dict[tuple[str, str], Item]] = [{} for _ in origins]
        for host, hits in self._cluster.ask("lookup", origins, operations).items():
            for copies, items in zip(found, hits, strict=True):
                for item in items:
                    known = copies.get((item.key, item.digest))
                    copies[item.key, item.digest] = replace(
                        item, hosts=(*(known.hosts if known else ()), host)
                    )
        return [list(copies.values()) for copies in found]

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        answers = self._cluster.ask("departures", description_keys).values()
        return {key: departure for answer in answers for key, departure in answer.items()}

    def touch(self, keys: Sequence[str]) -> None:
        self._cluster.ask("touch", keys)

    def read(self, item: Item) -> bytes:
        for data in self._cluster.ask("read", item, hosts=item.hosts[:1]).values():
            return bytes(data)
        raise MissingItemError("no worker holds the item any more")


def _scan(function: Callable[[Any], Any], argument: Any) -> Any:
    """Bad input is returned, since Dask would log it as a crash."""
    try:
        return function(argument)
    except InputError as error:
        if isinstance(error.__cause__, OSError):
            return InputError(f"on a Dask worker, which must be able to read the job's inputs: {error}")
        return error


def _scan_key() -> str:
    return f"cachemgr-scan-{os.urandom(16).hex()}"


def _users_client(distributed: Any) -> Any:
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _own_client(distributed: Any, workers: int) -> Any:
    """A cluster on loopback, kept for later runs until its workers' environment or directory is stale."""
    import dask
    import loky  # noqa: F401  # registers its start method, which does not run the script again

    state, client = _clients.get(None, (None, None))
    if state == _process_state(workers) and client.status == "running":
        return client
    _close_own_client()
    with dask.config.set({"distributed.worker.multiprocessing-method": "loky"}):
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        )
    client = distributed.Client(cluster, set_as_default=False)
    _clients[None] = (_process_state(workers), client)
    atexit.register(_close_own_client)
    return client


def _process_state(workers: int) -> object:
    return workers, os.getcwd(), dict(os.environ)


def _close_own_client() -> None:
    _, client = _clients.pop(None, (None, None))
    if client is not None:
        client.close()
        # Dask would wait for their tasks, and then fail to kill a process that loky started.
        for nanny in client.cluster.workers.values() if client in _abandoned else ():
            nanny.close_gracefully()
            with suppress(OSError, TypeError):  # it has no process any more
                os.kill(nanny.pid, 9)
        client.cluster.close()
