"""What a URL holds to give access stays on the host that ran the job."""

import functools
import http.server
import os
import threading

import pytest

import cachemgr_client as cm
from cachemgr.remote import RemoteManager
from cachemgr.run_record import Reason, RunRecord
from servers import TOKENS, WRITE, Server


@pytest.fixture
def web(project):
    project.write("www/a.txt", "One\nTwo\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.folder / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def test_a_server_is_told_no_password_or_signature(tmp_path, project, web):
    signed, with_password = f"http://{web}/a.txt?Signature=SECRET", f"http://me:SECRET@{web}/a.txt"

    @cm.op(keep=True)
    def is_local(line):
        return os.path.exists(signed)  # as libraries do before they fetch

    with Server(tmp_path / "served", TOKENS) as server:
        with cm.configure(server=server.url, token=WRITE, workers=1, job="job"):
            for url in (signed, with_password):
                assert cm.read_text(url).map(str.lower).collect() == ["one", "two"]
                assert cm.read_text(url).map(is_local).collect() == [False, False]
                with pytest.raises(ValueError, match="One"):
                    cm.read_text(url).map(int).collect()
        remote = RemoteManager(server.url, WRITE)
        runs = remote.runs(limit=10)

    assert {file.path for run in runs for file in run.files} == {f"http://{web}/a.txt"}
    assert {run.error.place for run in runs if run.error} == {f"http://{web}/a.txt, line 1"}
    stored = [path for path in (tmp_path / "served").rglob("*") if path.is_file()]
    assert [path for path in stored if b"SECRET" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("url", "shared"),
    [
        ("s3://KEY:se/cr@et@bucket/a.txt", "s3://bucket/a.txt"),
        ("https://token@host/a.txt", "https://host/a.txt"),
        ("http://host:80/my file.txt?to=a@b.c&sig=x", "http://host:80/my file.txt"),
        ("http://[::1]:80/a@b.txt?sig=x", "http://[::1]:80/a@b.txt"),
        ("zip://a.txt::ftp://me:pw@host/a.zip", "zip://a.txt::ftp://host/a.zip"),
        ("logs/what?@home.txt", "logs/what?@home.txt"),
    ],
)
def test_a_shared_reason_still_names_its_file(url, shared):
    run = RunRecord("id", "job", 0.0, 1.0, reasons=(Reason("input-changed", "read", f"{url} is new"),))

    assert run.shareable().reasons[0].detail == f"{shared} is new"
