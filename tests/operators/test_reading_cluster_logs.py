"""Spark's event logs, and Hadoop's binary job histories.

In `recorded/`, Spark 4.3 wrote the event log, from which its paths and bulkier fields were then removed.
Hadoop 3.5's own writer wrote the binary history, from the made-up events of `synthetic/query.jhist`.
"""

import gzip
import random
import re
import shutil
from pathlib import Path

import pytest
import zstandard

from cachemgr_estimator import read_runs

RECORDED = Path(__file__).parent / "recorded"
BINARY = (RECORDED / "query-binary.jhist").read_bytes()
EVENTS = (RECORDED / "word-count.eventlog").read_bytes()
APPLICATION = "local-1798586215312"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "log").write_bytes(content)
        return read_runs(tmp_path / "log")

    return read


@pytest.fixture
def rolled(tmp_path):
    """As Spark 4 leaves a long log, with a frame of zstd for each flush."""
    folder = tmp_path / "logs" / f"eventlog_v2_{APPLICATION}"
    folder.mkdir(parents=True)
    (folder / f"appstatus_{APPLICATION}").touch()
    lines = EVENTS.splitlines(keepends=True)
    for number, start in enumerate(range(0, len(lines), 2), start=1):
        frames = map(zstandard.compress, lines[start : start + 2])
        (folder / f"events_{number}_{APPLICATION}.zstd").write_bytes(b"".join(frames))
    return folder


@pytest.mark.parametrize("save", [bytes, gzip.compress, zstandard.compress])
def test_a_binary_history_gives_what_its_json_form_does(read, synthetic, save):
    assert read(save(BINARY)) == read_runs(synthetic / "query.jhist")


def test_slots_reads_a_binary_history(command):
    answer = command("slots", RECORDED / "query-binary.jhist", "--json").json

    assert (answer["map_slot_seconds"], answer["reduce_slot_seconds"]) == (50, 20)


@pytest.mark.parametrize(
    ("log", "identity"), [(BINARY, b"_0007"), (EVENTS, b"215312")], ids=["jhist", "spark"]
)
def test_logs_joined_by_cat_are_separate_runs(read, log, identity):
    reading = read(log + log.replace(identity, identity[:-1] + b"9"))

    first, second = reading.runs
    assert (first.seconds, first.input_bytes) == (second.seconds, second.input_bytes)
    assert reading.unreadable == []


@pytest.mark.parametrize("log", [BINARY, EVENTS], ids=["jhist", "spark"])
def test_a_log_cut_anywhere_is_reported_and_one_with_a_wrong_byte_raises_nothing(read, log):
    chance = random.Random(1)
    for at in [*chance.sample(range(1, len(log) - 2), 20), *range(len(log) - 600, len(log) - 2, 13)]:
        cut, changed = read(log[:at]), read(log[:at] + chance.randbytes(1) + log[at + 1 :])

        assert (cut.runs, bool(cut.unreadable)) == ([], True)
        assert changed.runs or changed.unreadable


def test_a_binary_history_that_was_saved_as_text_says_so(read):
    assert "saved as text" in read(b"\xef\xbb\xbf" + BINARY).unreadable[0].reason


def test_a_spark_application_is_one_run(command, cache):
    command("history", "import", RECORDED / "word-count.eventlog")

    (run,) = cache.runs()
    assert (run.id, run.job, run.status) == (APPLICATION, "word count", "succeeded")
    assert (run.started, run.seconds, run.input_bytes, run.workers) == (1798586214.102, 17.974, 36288, 2)


def test_a_rolled_log_is_one_run_as_a_folder_as_its_files_or_in_a_zip(read, rolled, tmp_path):
    archive = shutil.make_archive(tmp_path / "download", "zip", rolled.parent)

    for paths in (rolled, rolled.parent, sorted(rolled.iterdir()), archive):
        assert read_runs(paths) == read(EVENTS)


def test_a_rolled_log_with_a_part_missing_gives_no_input_size(rolled):
    (rolled / f"events_7_{APPLICATION}.zstd").unlink()

    (run,) = read_runs(rolled).runs
    assert (run.seconds, run.input_bytes) == (17.974, None)


def test_a_table_that_is_only_named_like_a_part_is_read_whole(tmp_path):
    (tmp_path / "events_2024_app.csv").write_text("job,seconds,workers\na,1,4\n")

    assert [run.workers for run in read_runs(tmp_path).runs] == [4]


def test_a_task_that_ran_twice_counts_its_input_once(read):
    lines = EVENTS.splitlines(keepends=True)

    assert read(b"".join(line * (1 + (b"TaskEnd" in line)) for line in lines)) == read(EVENTS)


def failure(message):
    return b'"JobFailed","Exception":{"Message":"%s"}' % message


@pytest.mark.parametrize(
    ("old", "new", "count", "status"),
    [
        (b'"ExitCode":0', b'"ExitCode":1', 1, "failed"),
        (b'"JobSucceeded"', failure(b"Job aborted due to stage failure"), 2, "failed"),
        (b'"JobSucceeded"', failure(b"Job aborted due to stage failure"), 1, "succeeded"),
        (b'"JobSucceeded"', failure(b"Job 1 cancelled because SparkContext was shut down"), 2, "killed"),
    ],
)
def test_an_application_ends_as_its_exit_code_or_its_last_job_says(read, old, new, count, status):
    assert [run.status for run in read(EVENTS.replace(old, new, count)).runs] == [status]


def test_a_compression_that_is_not_read_is_named(read):
    assert "lz4" in read(b"LZ4Block% 8\0\0").unreadable[0].reason


def test_times_that_were_turned_into_seconds_are_refused(read):
    reading = read(re.sub(rb"(1798586\d{3})(\d{3})([,}])", rb"\1.\2\3", EVENTS))

    assert reading.runs == []
    assert "milliseconds" in reading.unreadable[0].reason
