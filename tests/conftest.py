import os
from collections import Counter
from contextlib import ExitStack

import pytest

from call_log import CallLog
from logs import SLOW_JOB, with_log_job
from marks import count_marks
from paid_service import PaidService
from projects import Project
from tables import Table, reviews_rows


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Every test has a cache of its own, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith("CACHEMGR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CACHEMGR_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    """A loaded machine must not look like a dead server."""
    monkeypatch.setattr("cachemgr.transport.TIMEOUT_SECONDS", 60)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def log_job(project):
    return with_log_job(project)


@pytest.fixture
def slow_job(project):
    return with_log_job(project, SLOW_JOB)


@pytest.fixture
def calls(capfd):
    """A function that returns the marks written since it was last called."""
    return lambda: count_marks(capfd.readouterr().err)


@pytest.fixture
def log(tmp_path):
    return CallLog(str(tmp_path / "calls.log"))


@pytest.fixture
def reviews(project):
    """300 rows in one split, each with a text of its own."""
    return Table(project.folder / "reviews.jsonl", reviews_rows(300))


@pytest.fixture(scope="session")
def paid_service(tmp_path_factory):
    with PaidService(tmp_path_factory.mktemp("paid")) as service:
        yield service


@pytest.fixture
def account(paid_service):
    account = paid_service.new_account()
    yield account
    account.release()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    from clusters import Cluster

    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would skip.")
    parser.addoption("--slow", action="store_true", help="Also run the cases that are marked slow.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--slow"):
        return
    cases, quick, slow = Counter(), [], []
    for item in items:
        test, mark = item.nodeid.partition("[")[0], item.get_closest_marker("slow")
        cases[test] += 1
        (slow if mark and cases[test] > mark.kwargs.get("after", 0) else quick).append(item)
    items[:] = quick
    config.hook.pytest_deselected(items=slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped((yield), collector.config)


def _unskipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
    return report
