"""Real servers on free loopback ports. Each is a context manager, and can be killed and started again.

with Server(tmp_path / "served", tokens=TOKENS) as server:
    project.run(server=server.url, token=WRITE)
    assert server.client(READ).stats().items
"""

import glob
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import pytest

from cachemgr.remote import RemoteManager

READ, WRITE, OTHER_WRITE, ADMIN = "read-secret", "write-secret", "other-secret", "admin-secret"
TOKENS = {
    "CACHEMGR_READ_TOKENS": READ,
    "CACHEMGR_WRITE_TOKENS": f"ci:{WRITE}, laptop:{OTHER_WRITE}",
    "CACHEMGR_ADMIN_TOKENS": f"ops:{ADMIN}",
}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class _Process:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = 0
        self.process = None
        self._log = folder / f"{os.urandom(4).hex()}.log"

    @property
    def log(self):
        """All that it has printed since it last started."""
        return self._log.read_text()

    def _launch(self, command, ready, env=None):
        """The match of `ready` in its output, or None if it ended first."""
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        try:
            wait_until(lambda: re.search(ready, self.log) or self.process.poll() is not None)
        except BaseException:
            self.kill()
            raise
        return re.search(ready, self.log)

    def kill(self):
        """As by `kill -9`. `start` then uses the same port and files."""
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class Server(_Process):
    """`cachemgr serve` on the cache in `folder`. Keywords are its flags: `redis=url`, `max_size="1MB"`."""

    def __init__(self, folder, tokens=(), **flags):
        super().__init__(folder)
        self._flags = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("CACHEMGR_")}
        self._env |= {"CACHEMGR_DIR": str(folder), **dict(tokens)}

    def start(self):
        command = [sys.executable, "-m", "cachemgr_client", "serve", "--port", self.port, *self._flags]
        found = self._launch(command, r"on (http://127\.0\.0\.1:(\d+))\n", self._env)
        assert found, self.log
        self.url, self.port = found[1], int(found[2])
        wait_until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log
        with socket.create_connection(("127.0.0.1", self.port), timeout=90) as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return connection.recv(12) == b"HTTP/1.1 200"

    def client(self, token=None):
        return RemoteManager(self.url, token)


class Redis(_Process):
    """A real redis-server. Unless it is `persistent`, a restart brings back only its last snapshot."""

    def __init__(self, folder, persistent=True):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        super().__init__(folder)
        self._flags = ["--dir", folder, "--save", "", "--appendonly", "yes" if persistent else "no"]

    def start(self):
        for _ in range(5):  # Another process may take the port between our choosing it and Redis binding it.
            port = self.port or free_port()
            command = ["redis-server", "--bind", "127.0.0.1", "--port", port, *self._flags]
            if self._launch(command, "Ready to accept connections"):
                self.port, self.url = port, f"redis://127.0.0.1:{port}/0"
                return self
        raise AssertionError(self.log)


@contextmanager
def postgres():
    """A real PostgreSQL server. Yields its port. The user `postgres` needs no password."""
    search = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    control = shutil.which("pg_ctl", path=search)
    if not control:
        pytest.skip("PostgreSQL is not installed")
    port = free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*arguments):
            command = [control, *arguments, "--silent", "--pgdata", "data"]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-o", "--no-sync --auth trust --username postgres --locale C --encoding UTF8")
        run("start", "--log", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield port
        finally:
            run("stop", "--mode", "immediate")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def silent_server():
    """The URL of a port that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def dead_server():
    """The URL of a port that refuses connections, held so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
