import bz2
import gzip
import lzma
import shutil
from datetime import UTC, datetime

import pytest

from cachemgr_estimator import read_runs, slot_split

MOMENT = datetime(2024, 5, 13, 14, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content, name="runs.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_runs([tmp_path / name], **options)

    return read


def problems(reading):
    return [(record.line, record.reason) for record in reading.unreadable]


def test_summaries_of_both_versions_are_found_among_other_lines(synthetic):
    reading = read_runs([synthetic / "summaries.log"])

    assert [(run.job, run.status, run.seconds, run.slot_seconds) for run in reading.runs] == [
        (None, "succeeded", 60.5, (90, 30)),
        ("nightly", "killed", 20, (10, 0)),
        ("select a,b where c=1", "succeeded", 120, (50, 20)),
    ]
    assert reading.unreadable == []


def test_killed_jobs_count_towards_the_slot_split(synthetic):
    split = slot_split(read_runs([synthetic / "summaries.log"] * 2).runs)

    assert (split.jobs, split.map_share, split.configured_map_share) == (3, 150 / 200, 6 / 8)
    assert split.map_share_with(cached=0.5) == 75 / 125


def test_a_job_history_gives_its_input_workers_and_phases(synthetic):
    (run,) = read_runs([synthetic / "query.jhist"]).runs

    assert (run.seconds, run.input_bytes, run.workers, run.slot_seconds) == (120, 5000, 2, (50, 20))
    assert run.phases == {"start-up": 5, "map": 26, "reduce": 89}


@pytest.mark.parametrize("name", ["summaries.log", "query.jhist", "runs.csv"])
@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".gz", gzip.compress),
        (".gz.1", gzip.compress),
        (".gz", lambda data: data),
        ("", bz2.compress),
        ("", lzma.compress),
        ("", lambda data: data.decode().encode("utf-16")),
        (".gz", lambda data: gzip.compress(("\ufeff" + data.decode()).encode("utf-16-be"))),
        ("", lambda data: data.replace(b"\n", b"\r\n")),
        ("", lambda data: data.replace(b"\n", b"\r")),
        ("", lambda data: b"\xef\xbb\xbf" + data.rstrip()),
        ("", lambda data: b"\n" + data.replace(b"\n", b"\n\n")),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, synthetic, name, suffix, save):
    clean = read_runs([synthetic / name])

    assert clean.runs and not clean.unreadable
    assert read(save((synthetic / name).read_bytes()), "saved" + suffix) == clean


@pytest.mark.parametrize(
    "table",
    [
        "Job;Seconds;Input Bytes;WORKERS;Started\nsort;1.201,5;2.000.000;4;13.05.2024 14:30",
        " job \t seconds\tinput-bytes\tworkers\tstarted\nsort\t20m 1.5s\t2 MB\t4.0\t2024-05-13T16:30+02:00",
        'May\n\nstarted,workers,InputBytes,seconds,job,x\n5/13/2024 2:30 PM,4,2E+06,"1,201.5",sort,\n,,,',
        "sep=|\njob|seconds|input_bytes|workers|started\nsort|0:20:01.5|2 000 000|4|1715610600000",
    ],
)
def test_a_table_is_read_as_people_write_it(read, table):
    reading = read(table)

    (run,) = reading.runs
    assert (run.job, run.seconds, run.input_bytes, run.workers, run.started) == (
        "sort",
        1201.5,
        2e6,
        4,
        MOMENT,
    )
    assert reading.unreadable == []


@pytest.mark.parametrize("value", ["0", "-3", "nan", "inf", "1e999", "soon"])
@pytest.mark.parametrize("field", ["seconds", "input_bytes", "workers"])
def test_a_bad_figure_is_named_and_located(read, field, value):
    row = {"job": "bad", "seconds": "1", "input_bytes": "1", "workers": "1", field: value}

    reading = read(f"{','.join(row)}\ngood,1,1,1\n{','.join(row.values())}\ngood,2,1,1\n")

    ((line, reason),) = problems(reading)
    assert (line, reason.split()[0], len(reading.runs)) == (3, field, 2)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("job,seconds,started\na,1,01/02/2024", 2, "--dates"),
        ('job,seconds\na,"1,234"', 2, "--decimal"),
        ("job,seconds\na,1,5", 2, "3 fields under 2"),
        ("job,seconds\na,1\nb,2\nTotal,3", 4, "totals"),
        ("seconds\n1", 1, "--job"),
        ("job,seconds,started\na,1,45425.6", 1, "day numbers"),
        ("job,seconds\ncafé,1".encode("cp1252"), 2, "--encoding"),
        ("job,seconds\na,1".encode("utf-16-le"), 1, "--encoding"),
        ("Avro-Binary\n", 1, "binary"),
        ("", None, "no runs found"),
    ],
)
def test_what_is_unclear_is_not_guessed(read, content, line, cause):
    ((found, reason),) = problems(read(content))

    assert found == line
    assert cause in reason


def test_damaged_summaries_are_located(read, synthetic):
    log = (synthetic / "summaries.log").read_text()

    reading = read(log.replace("mapSlotSeconds=90", "mapSlotSeconds=-90").partition(",reduceSlotSeconds")[0])

    assert [run.job for run in reading.runs] == ["nightly"]
    assert [(line, reason.split()[0]) for line, reason in problems(reading)] == [
        (3, "mapSlotSeconds"),
        (6, "reduceSlotSeconds"),
    ]


def test_a_history_with_no_finish_is_reported_as_cut_short(read, synthetic):
    reading = read("".join((synthetic / "query.jhist").read_text().splitlines(keepends=True)[:-1]))

    assert reading.runs == []
    assert "cut short" in reading.unreadable[0].reason


def test_a_truncated_gzip_file_is_reported(read, synthetic):
    reading = read(gzip.compress((synthetic / "summaries.log").read_bytes())[:-6], "log.gz")

    assert len(reading.runs) == 3
    assert "the rest of the file cannot be read" in reading.unreadable[0].reason


def test_a_directory_stands_for_the_histories_under_it(tmp_path, synthetic):
    day = tmp_path / "done" / "2024" / "05"
    day.mkdir(parents=True)
    shutil.copy(synthetic / "query.jhist", day)
    (day / "job_1_conf.xml").write_text("<configuration/>")
    (day / ".query.jhist.crc").write_bytes(b"crc\0")
    (day / "loop").symlink_to(tmp_path / "done")

    assert read_runs(tmp_path / "done") == read_runs([synthetic / "query.jhist"])


@pytest.mark.parametrize("title", ["seconds", "Duration", "runtime"])
@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("0 days 00:20:01.5", 1201.5),
        ("2 days 00:00:01.500000", 172801.5),
        ("1 days", 86400),
        ('"1 day, 0:20:01"', 87601),
        ('"0:20:01,5"', 1201.5),
        ("P0DT0H20M1.5S", 1201.5),
        ("20m 1s 500ms 250µs", 1201.50025),
    ],
)
def test_a_duration_is_read_as_pandas_and_python_write_it(read, title, cell, seconds):
    reading = read(f",job,{title},started\n0,a,{cell},NaT\n")

    assert [run.seconds for run in reading.runs] == [pytest.approx(seconds, abs=1e-7)]


@pytest.mark.parametrize(
    ("title", "cell", "cause"),
    [
        ("duration", "90", "no unit"),
        ("seconds", "-1 days +23:59:59", "more than 0"),
        ("seconds", "20:01", "1h30m"),
    ],
)
def test_a_duration_that_is_unclear_is_refused(read, title, cell, cause):
    ((line, reason),) = problems(read(f"job,{title}\na,{cell}\n"))

    assert line == 2
    assert cause in reason


def test_a_column_of_seconds_outranks_one_called_duration(read):
    assert [run.seconds for run in read("job,duration,seconds\na,1m,61\n").runs] == [61]


def test_names_that_look_the_same_are_one_job(read):
    reading = read("job,seconds\ncaf\u00e9 index,1\ncafe\u0301\u00a0index,2\n")

    assert [run.job for run in reading.runs] == ["café index"] * 2
