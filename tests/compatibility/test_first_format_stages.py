"""Shuffles, classes, large results, side inputs and kept results, as the first release stored them."""

import json
import tarfile
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
START = f"""
    import sys
    sys.path.insert(0, {str(HERE)!r})
    from stored_stages import *

    write_inputs()
    cm.configure(workers=1, job="stages")
"""
TAIL_LINES = 27
"""Of the last split. The first release stored a kept step by splits, so one that changes is paid again."""


@pytest.fixture(autouse=True)
def old_cache(cache_dir):
    with tarfile.open(HERE / "cache-v1-stages.tar.gz") as archive:
        archive.extractall(cache_dir, filter="data")
    return cache_dir


def run(project, code):
    project.write_job(textwrap.dedent(START) + textwrap.dedent(code))
    return project.run()


@pytest.mark.parametrize(("policy", "index"), [("always", "kept"), ("auto", "kept"), ("always", "lost")])
def test_the_stored_jobs_call_nothing(project, old_cache, policy, index):
    if index == "lost":
        for path in old_cache.glob("*/index.sqlite*"):
            path.unlink()

    rerun = run(project, f"show(wrong_answers(run_all({policy!r})))")

    assert (rerun.result, rerun.calls, rerun.warnings) == ([], {}, [])


def test_stored_results_are_in_the_order_of_a_run_with_no_cache(project):
    rerun = run(
        project,
        """
        stored, computed = run_all("always"), run_all("off")
        show([name for name in stored if stored[name] != computed[name]])
        """,
    )

    assert rerun.result == []


def test_kept_steps_are_not_paid_again_under_a_new_last_step(project):
    rerun = run(
        project,
        """
        kept = {name: job for name, job in jobs().items() if name.endswith(", kept") or name == "divided"}
        answers = {name: job.map(lambda record: [record]).collect() for name, job in kept.items()}
        answers = {name: [record for (record,) in records] for name, records in answers.items()}
        assert kept_in_the_middle().map(first).collect() == [first(fields(line)) for line in LINES]
        show((len(answers), wrong_answers(expected() | answers)))
        """,
    )

    assert rerun.result == (5, [])
    assert [name for name in rerun.calls if name.endswith(", kept") or name in ("length", "paid")] == []


def test_a_kept_step_whose_input_grows_pays_for_no_more_than_the_tail(project):
    rerun = run(
        project,
        """
        with open("lines.txt", "a") as file:
            file.writelines(line + "\\n" for line in MORE_LINES)
        show(jobs()["kept in the middle"].collect() == [spelled(fields(line)) for line in LINES + MORE_LINES])
        """,
    )

    assert rerun.result is True
    assert 10 <= rerun.calls["paid"] <= 10 + TAIL_LINES


def test_stored_results_follow_their_side_input_and_their_path_argument(project):
    rerun = run(
        project,
        """
        Path("unit.txt").write_text(" lb")
        Path("side.txt").write_text("salt\\n")
        answers = run_all()
        show((answers["side input"][0], answers["cached path"], answers["cached in a job"][0]["text"]))
        """,
    )

    assert rerun.result == ("0 0 lb", "salt", "salt")
    assert rerun.calls == {"with unit": 100, "head": 1, "caller": 1, "price": 1}


def test_every_item_and_run_opens(project, old_cache):
    items = len(list(old_cache.rglob("*.item")))

    verified = json.loads(project.cachemgr("verify", "--json").stdout)
    runs = json.loads(project.cachemgr("runs", "--json").stdout)
    explained = json.loads(project.cachemgr("explain", runs[-1]["id"], "--json").stdout)

    assert items > 100
    assert (verified["items"], verified["damaged"]) == (items, [])
    assert [(run["job"], run["status"]) for run in runs] == [("stages", "succeeded")] * 19
    assert [reason["kind"] for reason in explained["reasons"]] == ["first-run"]
