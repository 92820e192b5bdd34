"""A real PostgreSQL server on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager


@contextmanager
def postgres():
    """Yields its port. The user `postgres` needs no password."""
    search = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    control = shutil.which("pg_ctl", path=search)
    assert control, "These tests need PostgreSQL: apt-get install postgresql"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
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
