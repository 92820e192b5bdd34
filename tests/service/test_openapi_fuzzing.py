import re
import subprocess
import sys

import pytest

from servers import ADMIN, TOKENS, Server

# A wait for a lease that an earlier case claimed would rightly take its 30 s.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path.endswith("/wait") and isinstance(case.body, dict):
        if isinstance(case.body.get("seconds"), (int, float)) and 0 < case.body["seconds"] <= 30:
            case.body["seconds"] = 0.01
"""


@pytest.mark.slow
def test_generated_requests_find_no_server_error(tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    with Server(tmp_path / "served", TOKENS) as server:
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {ADMIN}", "--checks", "not_a_server_error"),
            *("--phases", "fuzzing", "--seed", "1", "--max-examples", "10", "--suppress-health-check", "all"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:] + server.log[-4000:]
        assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 100
