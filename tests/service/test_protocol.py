import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgpack
import pytest

from cachemgr.embedded import open_embedded
from cachemgr.errors import DamagedItemError, InputError, MissingItemError
from cachemgr.item import SideInput
from cachemgr.run_record import Reason, RunRecord
from cachemgr.upkeep import Selection
from cachemgr.wire import item_facts
from items import COUNT, PARSE, entry, flip_last_byte, holds, item_files, put
from servers import ADMIN, OTHER_WRITE, READ, WRITE, wait_until

JSON = {"Content-Type": "application/json"}
MSGPACK = {"Content-Type": "application/msgpack"}


@pytest.fixture
def upload(http):
    def send(item, data, key=None, **changes):
        facts = json.dumps(item_facts(item) | changes).encode()
        headers = {"Cachemgr-Facts-Length": str(len(facts))}
        return http("PUT", f"/v1/items/{key or item.key}", WRITE, headers, body=facts + data)

    return send


@pytest.mark.parametrize("size", [0, 5, 2**20, 3 * 2**20 + 1])
def test_an_item_makes_the_round_trip_stamped_and_foreign(server, size):
    origin, data = f"trip\udc80{size}", os.urandom(size)
    facts = {"side_inputs": (SideInput("file", "caf\udce9", "d"),), "notes": {"n": [1.5]}, "job": "\udc80"}
    item = put(server.client(WRITE), origin, data, writer="someone else", **facts)

    [[found]] = server.client(READ).lookup([origin], [PARSE, COUNT])

    assert found == replace(item, writer="ci", foreign=True, created=found.created)
    assert server.client(READ).read(found) == data
    assert list(server.client(READ).items(Selection(key=item.key))) == [found]
    assert open_embedded(server.folder, 10**9).lookup([origin], [PARSE]) == [[found]]


def test_what_the_served_cache_computed_itself_is_foreign_to_others(server):
    put(open_embedded(server.folder, 10**9), "served")

    assert server.client(READ).lookup(["served"], [PARSE])[0][0].foreign


def test_json_and_msgpack_say_the_same(http, upload):
    item, data = entry("by hand")
    assert upload(item, data).json() == {"stored": True}
    question = {"origins": ["by hand", "absent"], "operations": [{"name": "parse", "fingerprint": "v1"}]}

    as_json = http("POST", "/v1/lookup", READ, json=question).json()
    accept = {"Accept": "application/msgpack"}
    packed = http("POST", "/v1/lookup", READ, MSGPACK | accept, body=msgpack.packb(question))

    assert msgpack.unpackb(packed.data) == as_json
    assert [[match["key"] for match in matches] for matches in as_json["matches"]] == [[item.key], []]
    assert http("GET", f"/v1/items/{item.key}", READ).data == data
    assert http("DELETE", f"/v1/items/{item.key}", ADMIN).json() == {"removed": 1}
    assert http("GET", f"/v1/items/{item.key}", READ).status == 404


def test_an_expired_item_is_not_matched(server):
    client = server.client(WRITE)
    item = put(client, "expired", expires=1.0)

    assert not holds(client, "expired")
    assert client.departures([item.key])[item.key].reason == "expired"


def test_a_download_counts_a_use(server):
    client = server.client(WRITE)
    item = put(client, "used")
    client.read(item)

    assert open_embedded(server.folder, 10**9).index.standings([item.key])[0].uses == 2


@pytest.mark.parametrize("size", [10, 3 * 2**20])
def test_a_damaged_item_never_arrives(server, size):
    client = server.client(WRITE)
    item = put(client, f"damaged {size}", bytes(size))
    flip_last_byte(*item_files(server.folder, item.key))

    with pytest.raises(DamagedItemError):
        client.read(item)
    with pytest.raises(MissingItemError, match="no longer"):
        client.read(item)
    assert "Traceback" not in server.log


@pytest.mark.parametrize("key", ["../index.sqlite", "..%2F..%2Fx", "a/b", "a" * 63 + ".", "A" * 64])
def test_a_malformed_key_is_refused_by_both_sides(server, http, upload, key):
    with pytest.raises(InputError, match="not a key"):
        server.client(ADMIN).remove([key])

    assert upload(*entry("a"), key=key).status in (404, 422)
    assert http("GET", f"/v1/items/{key}", READ).status in (404, 422)
    assert http("POST", "/v1/remove", ADMIN, json={"keys": [key]}).status == 422


@pytest.mark.parametrize(
    ("changes", "data", "status", "cause"),
    [
        ({"origin": "another"}, b"bytes", 422, "filed under another key"),
        ({}, b"BYTES", 422, "digest"),
        ({}, b"byte", 422, "size"),
        ({}, b"bytes!", 422, "more than the 5 bytes"),
        ({"size": 60_000_000}, b"", 413, "limit is 50.0 MB"),
        ({"size": 10**30}, b"", 413, "limit"),
        ({"seconds": float("nan")}, b"bytes", 422, "seconds"),
        ({"notes": {"n": float("inf")}}, b"bytes", 422, "finite"),
        ({"notes": {"n": 10**30}}, b"bytes", 422, "64 bits"),
        ({"notes": {"n": json.loads("[" * 99 + "]" * 99)}}, b"bytes", 422, "nested"),
    ],
)
def test_a_bad_upload_names_its_cause_and_leaves_nothing(server, upload, changes, data, status, cause):
    item, _ = entry("bad upload")

    refusal = upload(item, data, **changes)

    assert (refusal.status, cause in refusal.json()["detail"]) == (status, True), refusal.data
    assert item_files(server.folder, item.key) == []


def test_an_abandoned_upload_leaves_nothing(server):
    item, data = entry("abandoned", bytes(5_000_000))
    facts = json.dumps(item_facts(item)).encode()
    head = (
        f"PUT /v1/items/{item.key} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {WRITE}\r\n"
        f"Cachemgr-Facts-Length: {len(facts)}\r\nContent-Length: {len(facts + data)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(head.encode() + facts + data[:100])
        wait_until(lambda: item_files(server.folder, item.key))
        assert not holds(server.client(READ), "abandoned")

    wait_until(lambda: not item_files(server.folder, item.key))


def test_an_item_too_large_for_the_server_is_declined(server):
    assert server.client(WRITE).publish([entry("huge", bytes(51_000_000)), entry("next")]) == [False, True]


BAD_BODIES = {
    "not valid JSON": (JSON, b'{"origins": ['),
    "is not valid JSON": (JSON, b"[" * 100_000),
    "not valid msgpack": (MSGPACK, b"\xc1"),
    "is not valid msgpack": (MSGPACK, b"\xdd\xff\xff\xff\xff"),
    "Content-Type": ({"Content-Type": "text/plain"}, b"{}"),
    "operations: Field required": (JSON, b'{"origins": []}'),
    "at most 10000": (JSON, json.dumps({"origins": ["a"] * 10_001, "operations": []})),
    "16 MiB": (JSON, bytes(17 * 2**20)),
    "limit is 16 MiB": (JSON, [bytes(2**20)] * 17),
}


@pytest.mark.parametrize("cause", BAD_BODIES)
def test_a_bad_body_names_its_cause(http, cause):
    headers, body = BAD_BODIES[cause]

    refusal = http("POST", "/v1/lookup", READ, headers, body=body)

    assert 400 <= refusal.status < 500
    assert cause in refusal.json()["detail"]


def test_a_waiter_is_told_when_the_lease_is_released(server):
    holder, waiter, key = server.client(WRITE), server.client(OTHER_WRITE), "1" * 64
    assert holder.claim([key], "holder", 600) == holder.renew([key], "holder", 600) == [True]
    assert (waiter.claim([key], "waiter", 600), waiter.wait([key], 0.05)) == ([False], [])

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(waiter.wait, [key], 120)
        holder.release([key], "holder")
        assert waiting.result() == [key]


def test_a_lease_by_its_own_route(http):
    def status(method, holder):
        return http(
            method, f"/v1/leases/{'2' * 64}?holder={holder}", WRITE, json={"holder": holder, "seconds": 600}
        ).status

    calls = [("POST", "a"), ("POST", "b"), ("PUT", "a"), ("PUT", "b"), ("DELETE", "a"), ("POST", "b")]
    assert [status(*call) for call in calls] == [200, 409, 200, 409, 200, 200]


def test_runs_are_stamped_with_their_writer(server):
    facts = {
        "reasons": (Reason("first-run", "p", "new", 1),),
        "outcomes": (("exact", 2),),
        "details": {"a": [1]},
    }
    run = RunRecord("stamped", "a & b/\xe9", 5.0, 1.0, writer="someone else", **facts)

    assert server.client(OTHER_WRITE).record_runs([run]) == 1

    assert server.client(READ).runs(job=run.job, writer="laptop") == [replace(run, writer="laptop")]
    assert server.client(READ).runs(job=run.job, writer="someone else") == []


@pytest.mark.parametrize("change", [{"started": 1e300}, {"avoided_seconds": "nan"}, {"workers": 10**30}])
def test_a_run_that_would_break_listings_is_refused(http, change):
    run = {"id": "unsound", "job": "unsound", "started": 1, "seconds": 1}

    assert http("POST", "/v1/runs", WRITE, json={"runs": [run | change]}).status == 422
