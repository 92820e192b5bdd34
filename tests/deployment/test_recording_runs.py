import json

import msgpack
import pytest
import urllib3

from cachemgr.embedded import open_embedded
from cachemgr.records import run_to_dict
from cachemgr.run_record import FileOutcomes, RunError, RunRecord
from servers import READ, WRITE
from signing_in import get

ENCODINGS = {"application/json": lambda body: json.dumps(body).encode(), "application/msgpack": msgpack.packb}
SMALL = {"id": "1", "job": "flood", "started": 1, "seconds": 1}


def post(server, body, kind="application/json"):
    headers = {"Authorization": f"Bearer {WRITE}", "Content-Type": kind}
    return urllib3.request("POST", f"{server.url}/v1/runs", body=body, headers=headers, timeout=90)


def failed(name):
    return RunRecord(name, name, 1, 1, "failed", error=RunError("KeyError", "parse", "line 9", "a secret"))


def test_an_errors_message_is_neither_kept_nor_served(server):
    local = open_embedded(server.folder, 10**9)
    local.record_runs([failed("of-its-host")])
    post(server, json.dumps({"runs": [run_to_dict(failed("posted"))]}))

    assert local.runs(job="posted")[0].error == RunError("KeyError", "parse", "line 9")
    for path in ("v1/runs?job=of-its-host", "v1/runs?id=of-its", "runs/of-its-host"):
        shown = get(f"{server.url}/{path}").data
        assert b"line 9" in shown and b"a secret" not in shown


@pytest.mark.parametrize("kind", ENCODINGS)
@pytest.mark.parametrize(
    "runs", [[SMALL] * 200_000, [SMALL | {"details": {"a": [[{}] * 1000] * 1000}}]], ids=["many", "nested"]
)
def test_a_body_of_too_many_values_is_refused_before_any_is_built(server, kind, runs):
    body = ENCODINGS[kind]({"runs": runs})

    reply = post(server, body, kind)

    assert (reply.status, server.client(READ).runs(job="flood")) == (413, [])
    assert "750,000 keys and values" in reply.json()["detail"]


@pytest.mark.parametrize("end", [b"", b"\xc1", b"\xdb\xff\xff\xff\xff"])
def test_a_large_body_that_breaks_off_is_bad_msgpack(server, end):
    assert post(server, b"\x92" + msgpack.packb("x" * 10**6) + end, "application/msgpack").status == 400


def test_the_client_divides_large_runs_among_requests(server):
    files = tuple(FileOutcomes(str(n), (("exact", 1), ("computed", 1)) * 5) for n in range(200))
    runs = [RunRecord(f"large-{n}", "large", n, 1, files=files) for n in range(110)]

    assert server.client(WRITE).record_runs(runs) == 110
