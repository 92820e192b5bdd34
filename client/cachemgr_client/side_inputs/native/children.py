"""Decides, once a record has ended, whether its child processes were seen whole."""

import os
import re

from cachemgr_client.file_digests import head_of
from cachemgr_client.side_inputs import places, probes
from cachemgr_client.side_inputs.file_probes import PROGRAM
from cachemgr_client.side_inputs.native.library import Event, Kind
from cachemgr_client.side_inputs.native.reads import Reads
from cachemgr_client.side_inputs.native.traces import Family

_MAX_SCRIPT = 1 << 20
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".pl", ".rb", ".awk", ".jq", ".R", ".js", "akefile", ".mk")
# `$name`, `${name}`, and a name in capitals that is quoted or taken as an attribute or key.
_VARIABLE = re.compile(r"\$\{?([A-Za-z]\w*)|(?<=[\"'.{(])([A-Z][A-Z0-9_]+)\b")
_VARYING_IN_A_SHELL = re.compile(r"\b(S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)|BASHPID)\b|%\(.*\)T|\$\$")


def child_process(program: str, why: str = "") -> str:
    return f"a child process ({os.path.basename(program)}){why}"


def settle(family: Family, reads: Reads) -> None:
    if family.command.is_quiet:
        return
    for program in family.unconfirmed:
        reads.untracked(child_process(program))
    if not family.processes:
        return
    for program in family.programs:
        _enter_program(program, reads)
    text = " ".join([family.command.text, *map(_script, family.files | family.programs)])
    # An interpreter copies its whole environment at the start, so only its script says what it uses.
    for name in {plain or quoted for plain, quoted in _VARIABLE.findall(text)} - {"PATH"}:
        reads.enter(probes.ENV, name)
    for name in set(re.findall(r"\w\w+", text)) & set(os.environ):
        reads.variable(name)
    if any(map(_is_running, family.processes)):
        reads.untracked(child_process(family.command.program, " that is still running"))
    for event in family.varying:
        if _is_meant(event, text):
            why = " that reads the clock" if event.kind == Kind.CLOCK else " that draws random numbers"
            reads.untracked(child_process(event.name, why))


def _enter_program(path: str, reads: Reads) -> None:
    import shutil

    name = os.path.basename(path)
    found = shutil.which(name)
    if found and (name == path or os.path.realpath(found) == os.path.realpath(path)):
        reads.enter(PROGRAM, name)
    elif os.path.isfile(path) and not places.is_noise(path):
        reads.enter(probes.FILE, reads.name_of(path))


def _script(path: str) -> str:
    is_script = not places.is_noise(path) and (path.endswith(_SCRIPT_SUFFIXES) or head_of(path, 2) == b"#!")
    return head_of(path, _MAX_SCRIPT).decode("latin-1") if is_script else ""


def _is_meant(request: Event, text: str) -> bool:
    """Whether a request for the time or for random bytes is more than an interpreter's start."""
    program = os.path.basename(request.name)
    if program == "bash":  # for variables that a script must name to use
        return bool(_VARYING_IN_A_SHELL.search(text))
    return bool(request.stamp) or not program.startswith("python")


def _is_running(process: int) -> bool:
    try:
        with open(f"/proc/{process}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
    except OSError:
        return False
