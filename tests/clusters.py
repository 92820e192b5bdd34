"""A real Dask scheduler on loopback, worker processes that each have a cache of their own, and a server."""

import json
import os
import subprocess
import sys

from distributed import Client

from servers import Server, wait_until


class Cluster:
    """Each letter of `workers` names one. Closing `stack` ends them all."""

    def __init__(self, folder, stack, workers="ab"):
        self.folder, self._stack, self._names = folder, stack, workers
        self.server = stack.enter_context(Server(folder / "served"))
        found = folder / "scheduler.json"
        self._start("scheduler", "scheduler", "--port=0", f"--scheduler-file={found}")
        wait_until(lambda: found.exists() and found.read_text().endswith("}"))
        self.address = json.loads(found.read_text())["address"]
        self.workers = [
            self._start(name, "worker", self.address, "--no-nanny", "--nthreads=1") for name in workers
        ]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=120)
        self.settings = {"engine": self.address, "server": self.server.url, "policy": "always"}

    def _start(self, name, *arguments):
        loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        with open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *loopback],
                cwd=self.folder,
                env=os.environ | {"CACHEMGR_DIR": str(self.folder / name)},
                stderr=log,
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def calls(self, name, workers=None):
        """The marks that these workers, or all, have written."""
        logs = [(self.folder / f"{worker}.log").read_text() for worker in workers or self._names]
        return sum(log.count(f"<<{name}>>") for log in logs)
