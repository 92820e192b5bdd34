import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from projects import Finished, Project

pytest.register_assert_rewrite("edits")

LINES = {"a.txt": "the cat\nThe dog\n", "b.txt": "a bird\nthe cat\n", "c.txt": "an owl\nA fox\n"}


@pytest.fixture(scope="session")
def launchers():
    """Two interpreters with different hash seeds, which take turns."""
    command = [sys.executable, "-B", Path(__file__).with_name("launcher.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": s}, **pipes) for s in "12"]
    yield itertools.cycle(started)
    for launcher in started:
        launcher.communicate(timeout=200)


class QuickProject(Project):
    """`in/` holds three splits of two lines. Tasks run in the `driver`, a `fork`, `either`, or on `loky`."""

    place = "driver"

    def __init__(self, folder, launchers):
        super().__init__(folder)
        self.launchers = launchers
        for name, text in LINES.items():
            self.write(f"in/{name}", text)

    def run(self, *arguments, status=0, env=(), later=0, **settings):
        """`later` puts the clock forward by so many seconds."""
        settings = {"policy": "always", "workers": 2} | settings
        variables = {f"CACHEMGR_{name.upper()}": str(value) for name, value in settings.items()}
        outputs = {name: self.folder.parent / name for name in ("stdout", "stderr")}
        for path in outputs.values():
            path.write_text("")
        request = {
            "folder": self.folder,
            "arguments": arguments or ["job.py"],
            "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables | dict(env),
            "later": later,
            "place": self.place,
        }
        launcher = next(self.launchers)
        print(json.dumps(request | outputs, default=str), file=launcher.stdin, flush=True)
        finished = Finished(int(launcher.stdout.readline()), *(path.read_text() for path in outputs.values()))
        assert finished.returncode == status, re.sub(r"<<[^<>]*>>", "", finished.stderr)[-4000:]
        return finished

    def cachemgr(self, *arguments, **keywords):
        return self.run("cachemgr", *arguments, **keywords)


@pytest.fixture
def project(tmp_path, launchers):
    return QuickProject(tmp_path / "project", launchers)


@pytest.fixture(params=["driver", "fork", "loky"])
def anywhere(request, project):
    """The project, once for each way in which tasks run."""
    project.place = request.param
    return project
