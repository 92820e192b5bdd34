"""Follow a page of the manual in an empty folder, block by block, as a reader would.

A `python` block that begins with `# name.py` is saved under that name. Any other is a notebook's cell: it
runs in the page's one interpreter, and prints the `text` block that follows it, or nothing. A `diff` block
edits the script that was saved last. In a `console` block, each `$ command` prints the lines under it, and
one that ends in `&` is a server. Other blocks, such as `sh`, need hosts or accounts of the reader's own.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from servers import free_port, wait_until

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ ([^\n]*<<'END'\n.*?^END|[^\n]*)\n(.*?)(?=^\$ |\Z)", re.M | re.S)
PORT = "8765"
KERNEL = """
def _serve(namespace):
    import json, sys
    for line in sys.stdin:
        exec(compile(json.loads(line), "<cell>", "exec"), namespace)
        print("\\0", flush=True)
_serve(globals())
"""


def without_times(text):
    """Whether a short run was predicted, and whether it gained or lost, are matters of time too."""
    text = re.sub(r"\d[\d,.]* (µs|ms|s|min)\b", "TIME", text)
    text = re.sub(r" \(predicted TIME\)|; (saved|the cache cost) TIME|(?<=  phases:).*", "", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


class Reader:
    def __init__(self, project, **variables):
        self._project = project
        self._port = str(free_port())
        self._script = self._kernel = None
        self._processes = ExitStack()
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._variables = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "120"} | variables

    def follow(self, page):
        """For each example: its code, what the page shows, and what it printed."""
        blocks = BLOCK.findall(page)
        with self._processes:
            for (kind, text), (next_kind, next_text) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
                if kind == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
                    self._project.write(named[1], text)
                    self._script = named[1]
                elif kind == "python":
                    yield text, next_text if next_kind == "text" else "", self._cell(text)
                elif kind == "diff":
                    self._project.edit(self._script, _side(text, " -"), _side(text, " +"))
                elif kind == "console":
                    assert text.startswith("$ "), text
                    for command, shown in COMMAND.findall(text):
                        printed = self._command(command.replace(PORT, self._port))
                        yield command, shown, printed.replace(self._port, PORT)

    def _start(self, *command, output=subprocess.PIPE):
        process = subprocess.Popen(
            command,
            cwd=self._project.folder,
            env=self._variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._processes.enter_context(process)
        self._processes.callback(process.kill)
        return process

    def _cell(self, code):
        self._kernel = self._kernel or self._start(sys.executable, "-c", KERNEL)
        print(json.dumps(code), file=self._kernel.stdin, flush=True)
        printed = ""
        for line in self._kernel.stdout:
            if line == "\0\n":
                return printed
            printed += line
        raise AssertionError(f"{code}\n{printed}")

    def _command(self, command):
        if exported := re.fullmatch(r"export (\w+)=(.*)", command):
            self._variables[exported[1]] = self._command(f"printf %s {exported[2]}")
            return ""
        if command.endswith("&"):
            return self._serve(command.removesuffix("&"))
        process = self._start("sh", "-c", command)
        printed, _ = process.communicate()
        assert process.returncode == 0 or command.startswith("cachemgr check"), f"{command}\n{printed}"
        return printed

    def _serve(self, command):
        log = self._project.folder / "server.log"
        with open(log, "w") as output:
            server = self._start("sh", "-c", f"exec {command}", output=output)
        wait_until(lambda: self._port in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        return ""


def _side(diff, marks):
    return "".join(line[1:] + "\n" for line in diff.splitlines() if line[:1] in marks)
