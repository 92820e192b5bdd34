"""Clients and servers of different versions meet, so `protocol-v1.json` may grow but never change."""

import json
from pathlib import Path

import msgpack

from cachemgr.description import Description, Operation
from cachemgr.item import SideInput
from cachemgr.run_record import RunRecord
from cachemgr.transport import Transport
from items import COUNT, PARSE, entry
from servers import WRITE

PINNED = Path(__file__).with_name("protocol-v1.json")
ITEM, DATA = entry(
    "pinned", operations=(PARSE, COUNT), side_inputs=(SideInput("env", "LANG", "d"),), seconds=1.5
)


def keys():
    return {
        "no operations": Description("pinned", []).key,
        "two operations": ITEM.description.key,
        "not ASCII": Description("caf\xe9\udc80", [Operation("\u4e00", "")]).key,
        "variant": ITEM.key,
    }


def converse(remote):
    """The requests that the client makes for a little of everything, against a real server."""
    sent = []

    def recording(method, path, body, headers, *rest):
        unpacker = msgpack.Unpacker()
        unpacker.feed(b"".join(body) if isinstance(body, list) else body or b"\xc0")
        fields = unpacker.unpack()
        raw = unpacker.read_bytes(1000).decode()
        sent.append({"request": f"{method} {path}", "headers": dict(headers), "body": fields, "bytes": raw})
        return Transport.request(remote.transport, method, path, body, headers, *rest)

    remote.transport.request = recording
    key = ITEM.description.key
    assert remote.claim([key], "holder", 5.0) == remote.renew([key], "holder", 5.0) == [True]
    assert remote.publish([(ITEM, DATA)]) == [True]
    remote.release([key], "holder")
    assert remote.wait([key], 1.0) == [key]
    assert remote.read(*remote.lookup(["pinned"], [PARSE, COUNT])[0]) == DATA
    assert remote.departures([key]) == {}
    assert remote.record_runs([RunRecord("pinned", "pinned", 1.0, 2.0)]) == 1
    return sent


def test_keys_are_derived_as_they_always_were():
    assert keys() == json.loads(PINNED.read_text())["keys"]


def test_requests_are_as_they_always_were(server):
    pinned = json.loads(PINNED.read_text())["requests"]
    sent = converse(server.client(WRITE))
    [run], [pinned_run] = sent[-1].pop("body")["runs"], pinned[-1].pop("body")["runs"]

    assert sent == pinned
    assert pinned_run.items() <= run.items(), "a run may gain fields, and keeps those that it has"
