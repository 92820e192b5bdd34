"""Builds the library that sees native reads. `python hatch_build.py` builds it in a checkout.

The package works without it, so a missing compiler or another system is no error for an install.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PLACE = "cachemgr_client/side_inputs/native/libcachemgr-trace.so"
IN_CHECKOUT = Path(__file__).parent / "client" / PLACE
SOURCES = sorted(IN_CHECKOUT.with_name("src").glob("*.c"))
# The hook of dlsym needs -O2's tail calls. Bound at once, no hook enters the loader.
FLAGS = "-std=gnu11 -O2 -Wall -Wextra -shared -fPIC -fvisibility=hidden -Wl,-z,now -Wl,-z,nodelete -s"


def build(target: Path) -> str | None:
    """Returns why it could not be built."""
    if sys.platform != "linux":
        return "it needs Linux"
    compiler = shlex.split(os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), "cc"))
    # Moved into place, since a running process may have the old one mapped.
    draft = target.with_name(f"{target.name}.{os.getpid()}")
    command = [*compiler, *FLAGS.split(), "-o", str(draft), *map(str, SOURCES), "-ldl", "-lpthread"]
    try:
        compiled = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        return f"{compiler[0]} cannot be run: {error.strerror}"
    if compiled.returncode:
        return f"{compiler[0]} failed: {compiled.stderr}"
    sys.stderr.write(compiled.stderr)
    draft.replace(target)
    return None


class NativeLibrary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        target = IN_CHECKOUT if version == "editable" else Path(self._folder.name, IN_CHECKOUT.name)
        if reason := build(target):
            self.app.display_warning(f"cachemgr is built without its library for native reads: {reason}")
        elif version != "editable":
            build_data["force_include"][str(target)] = PLACE
            build_data["pure_python"] = False
            # It uses nothing of Python's, so one wheel serves every version.
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()


if __name__ == "__main__" and sys.platform == "linux":
    sys.exit(build(Path(sys.argv[1]) if sys.argv[1:] else IN_CHECKOUT))
