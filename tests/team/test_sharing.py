import json
import shutil

import pytest

from logs import LINES, log_lines, top_errors
from projects import Project, finish
from servers import OTHER_WRITE, READ, TOKENS, WRITE, Server

PICKLED_JOB = """
    import time

    class Visit:
        def __init__(self, line):
            mark("visit")
            time.sleep(0.01)
            self.path = line.split()[0]

    show([visit.path for visit in cm.read_text("few.log").map(Visit).collect()])
"""


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served", TOKENS) as server:
        yield server


def colleague(project, name):
    """The same project at another path. Its cache is the folder `cache` in it."""
    folder = project.folder.with_name(name)
    shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns("cache"))
    return Project(folder)


def test_one_computes_and_the_team_reuses(slow_job, server):
    slow_job.run(server=server.url, token=WRITE)
    reader, editor = colleague(slow_job, "reader"), colleague(slow_job, "editor")
    editor.edit("job.py", ">= 400", ">= 500")
    editor.append("access.log", log_lines(10, seed=1))

    read = reader.run(dir="cache", server=server.url, token=READ)
    edited = editor.run(dir="cache", server=server.url, token=OTHER_WRITE)

    assert (read.result, read.calls, read.warnings) == (top_errors(slow_job), {}, [])
    assert edited.result == top_errors(editor, least=500)
    assert 0 < edited.calls["parse"] < LINES / 10
    assert reader.run(dir="cache").calls == {}
    runs = json.loads(reader.cachemgr("runs", "--json", "--remote", server=server.url, token=READ).stdout)
    assert [run["writer"] for run in runs] == ["laptop", "ci"]


@pytest.mark.slow
def test_four_clients_compute_a_cold_job_once(slow_job, server):
    clients = [colleague(slow_job, f"client-{number}") for number in range(4)]

    started = [client.start(dir="cache", server=server.url, token=WRITE, workers=1) for client in clients]
    runs = list(map(finish, started))

    assert [run.result for run in runs] == [top_errors(slow_job)] * 4
    assert sum(run.calls["parse"] for run in runs) <= 1.1 * LINES


def test_a_pickled_item_is_shared_and_loaded_only_by_choice(project, server):
    project.write("few.log", log_lines(10))
    project.write_job(PICKLED_JOB)
    team = {"server": server.url, "token": WRITE}
    at_home = project.run(dir="kept-at-home", **team)
    expected = at_home.result
    assert any("allow_pickle" in reason for reason in at_home.reasons)
    assert project.run(dir="shared", allow_pickle=True, **team).calls == {"visit": 10}

    trusting = project.run(dir="trusting", allow_pickle=True, **team)
    wary = project.run(dir="wary", **team)
    on_the_served_cache = project.run(dir=server.folder)
    on_a_downloaded_copy = project.run(dir="trusting")

    assert (trusting.result, trusting.calls) == (expected, {})
    for run in (wary, on_the_served_cache, on_a_downloaded_copy):
        assert (run.result, run.calls) == (expected, {"visit": 10})
    assert any("allow_pickle" in reason for reason in wary.reasons)


def test_a_captured_secret_reaches_no_file_log_or_explanation(slow_job, server, cache_dir):
    slow_job.edit("job.py", ">= 400", ">= 400 and KEY != ''")
    slow_job.edit("job.py", "def parse", "KEY = 'first-hush-hush'\ndef parse")
    slow_job.run(server=server.url, token=WRITE)
    slow_job.edit("job.py", "first-hush", "second-hush")

    rerun = slow_job.run(server=server.url, token=WRITE)

    assert "value-changed: KEY" in rerun.reasons[0]
    files = [path for folder in (server.folder, cache_dir) for path in folder.rglob("*") if path.is_file()]
    kept = b"".join(path.read_bytes() for path in files) + rerun.stdout.encode()
    assert b"hush-hush" not in kept
    assert WRITE.encode() not in kept


def test_a_refused_token_costs_one_warning(log_job, server):
    finished = log_job.run(server=server.url, token="wrong")

    assert finished.result == top_errors(log_job)
    [warning] = finished.warnings
    assert "token" in warning
