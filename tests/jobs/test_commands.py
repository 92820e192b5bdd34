import json
import os
import shutil
import subprocess
import sys

import pytest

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


def test_the_demo_takes_the_users_own_lines(project):
    project.write("short.txt", "".join(f"line {n}\n\n" for n in range(25)))
    project.write("blank.txt", "\n")

    rows = json.loads(project.cachemgr("demo", "short.txt", "--json").stdout)

    assert [(row["records"], row["calls"]) for row in rows] == [(25, 25), (25, 0), (25, 10), (25, 0), (25, 0)]
    assert "no text in blank.txt" in project.cachemgr("demo", "blank.txt", status=1).stderr


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_beside_a_client_py(project, request, tmp_path):
    """The wheel comes first on the path, so nothing is taken from the checkout."""
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(request.config.rootpath, checkout, ignore=shutil.ignore_patterns(".*", "tests", "docs"))
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, checkout], check=True)
    project.write("client.py", "raise SystemExit('the wrong client')")
    environment = {"PYTHONPATH": os.pathsep.join([str(site), "."])}

    demo = project.run(site / "bin" / "cachemgr", "demo", "--json", env=environment)

    assert [row["calls"] for row in json.loads(demo.stdout)] == [1000, 0, 10, 0, 0]
    assert {path.name for path in site.glob("cachemgr*/py.typed")} == {"py.typed"}
    assert len(list(site.glob("cachemgr*/__init__.py"))) == 3
