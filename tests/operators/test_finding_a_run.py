import pytest

from cachemgr.run_record import RunRecord
from servers import Server

RUNS = [
    RunRecord("job_1", "sort", 1, 1),
    RunRecord("job_10", "sort", 2, 1),
    RunRecord("0123456789abcdef", "count", 3, 1),
    RunRecord("stopped", "count", 4, 1, "failed", splits_exact=7),
    *(RunRecord(f"later-{n}", "busy", 10 + n, 1) for n in range(150)),
]


@pytest.fixture(params=["local", "remote"])
def where(request, cache, cache_dir):
    cache.record_runs(RUNS)
    if request.param == "local":
        yield ()
    else:
        with Server(cache_dir) as server:
            yield ("--remote", "--server", server.url)


def test_explain_takes_the_start_of_an_id_or_a_job(command, where):
    def explained(*arguments):
        return command("explain", *arguments, *where, "--json").json["id"]

    assert explained("01234567") == "0123456789abcdef"
    assert explained("job_1") == "job_1"
    assert explained("sort") == explained("--job", "sort") == "job_10"
    assert explained() == "later-149"
    assert "several runs" in command("explain", "job_", *where, status=1).err
    assert "no run is called" in command("explain", "job_1", "--job", "count", *where, status=1).err


def test_a_failed_run_is_not_listed_as_reused(command, cache):
    cache.record_runs(RUNS)

    assert "7 of 7" not in command("runs", "--job", "count").out
