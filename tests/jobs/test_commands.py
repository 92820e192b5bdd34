import json
import os
import shutil
import subprocess
import sys

import pytest

from logs import log_lines

JOB = """
    def first_word(line):
        mark("first_word")
        print("noise")
        return line.split()[0]

    counts = cm.read_text("in.txt").map(first_word).count_by_value().sort_by()
"""


@pytest.fixture
def counting(project):
    project.write("in.txt", "b 1\na 2\nb 3\n")
    project.write_job(JOB)
    return project


def test_run_writes_only_records_to_standard_output(counting):
    cold = counting.cachemgr("run", "job.py:counts")
    warm = counting.cachemgr("run", "job.py:counts", "--job", "[red]")

    assert list(map(json.loads, cold.stdout.splitlines())) == [["a", 1], ["b", 2]]
    assert (warm.stdout, warm.calls) == (cold.stdout, {})
    assert warm.stderr.startswith("[red]: ") and "first_word      0 computed  3 reused" in warm.stderr
    assert json.loads(counting.cachemgr("stats", "--json").stdout)["items"] > 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["job.py"], 2, "file.py:variable"),
        (["job.py:counts", "--policy", "never"], 2, "not one of auto"),
        (["absent.py:counts"], 1, "no such file"),
        (["job.py:count"], 1, "Its Datasets: counts"),
    ],
)
def test_run_names_what_is_wrong(counting, arguments, status, message):
    finished = counting.cachemgr("run", *arguments, status=status)

    assert message in finished.stderr
    assert "Traceback" not in finished.stderr


def check_demo(rows):
    cold, unchanged, appended, edited = rows
    assert cold["splits_reused"] == 0
    assert unchanged["splits_reused"] == unchanged["splits"] > 20
    assert edited["splits_reused"] == edited["splits"]
    assert 0 < appended["splits"] - appended["splits_reused"] <= 5


def test_the_demo_runs_from_a_wheel_beside_a_client_py(project, request, tmp_path):
    """The wheel comes first on the path, so nothing is taken from the checkout."""
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(request.config.rootpath, checkout, ignore=shutil.ignore_patterns(".*", "tests", "docs"))
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, checkout], check=True)
    project.write("client.py", "raise SystemExit('the wrong client')")
    project.write("words.txt", log_lines(60_000))
    environment = {"PYTHONPATH": os.pathsep.join([str(site), "."])}

    demo = project.run(site / "bin" / "cachemgr", "demo", "words.txt", "--json", env=environment)

    check_demo(json.loads(demo.stdout))
    assert {path.name for path in site.glob("cachemgr*/py.typed")} == {"py.typed"}
    assert len(list(site.glob("cachemgr*/__init__.py"))) == 3
