"""Two servers on one Redis, their clients, and a client's outbox."""

import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import urllib3

from cachemgr.digests import digest_bytes
from cachemgr.embedded import open_embedded
from cachemgr.errors import UnavailableError
from cachemgr.item import SideInput
from cachemgr.outbox import MAX_NOTES, Outbox
from cachemgr.remote import RemoteManager
from cachemgr.rows.row import Row, Terms
from cachemgr.run_record import RunRecord
from cachemgr.upkeep import Selection
from items import holds, put
from row_helpers import KEPT, PLAIN, held, key, rows, value, values
from servers import ADMIN, READ, TOKENS, WRITE, Redis, Server, dead_server, wait_until


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def servers(tmp_path_factory, store):
    folder = tmp_path_factory.mktemp("servers")
    with Redis(folder / "redis", persistent=False) as index:
        flags = {"redis": index.url, "store": store}
        with Server(folder / "a", TOKENS, **flags) as first, Server(folder / "b", TOKENS, **flags) as second:
            yield first, second


@pytest.fixture
def writer(servers):
    return servers[0].client(WRITE)


@pytest.fixture
def reader(servers):
    return servers[1].client(READ)


@pytest.fixture
def local(cache_dir):
    return open_embedded(cache_dir, 10**8)


@pytest.fixture
def table(request):
    return request.node.name


def test_shared_rows_are_found_at_once_through_the_other_server_and_are_foreign(writer, reader, table):
    own = (SideInput("file", "a\udc80", "d"),)
    terms = Terms((SideInput("env", "LANG", "c"),), True, 600, None, "job", "label", {"pickled": True})
    assert (reader.row_tables([table]), values(reader, [1], table)) == ([False], [[]])

    writer.share_rows(table, terms, [Row(key(1), b"\xff", 0.5, own), Row(key(2), value(2, 10**6), 2.0, own)])

    [small], missing, [large] = reader.find_rows(table, [key(1), key(3), key(2)], 10**7)
    assert (small[:3], large[:3], missing) == ((b"\xff", 0.5, own), (value(2, 10**6), 2.0, own), [])
    assert vars(small.terms) == vars(large.terms) == vars(replace(terms, foreign=True))
    assert reader.row_tables([table, "none"]) == [True, False]
    assert len(reader.find_rows(table, [key(2), key(1)], 100)) == 1


def test_uploaded_packs_answer_more_keys_than_one_request_holds(local, writer, reader, table, store):
    local.add_rows(table, PLAIN, rows(range(12_000)))
    assert all(writer.publish([(pack, local.read(pack)) for pack in local.seal_rows(table)]))

    assert held(reader, range(-5, 12_000), table) == [*range(12_000)]
    assert len(reader.find_rows(table, [*map(key, range(12_000))], 800)) == 101
    for path in store.glob("*/row-index.sqlite*"):
        path.unlink()
    assert held(reader, [-1, 11_999], table) == [11_999]


def test_rows_shared_one_by_one_are_merged_and_never_missed(servers, reader, table):
    def share(number):
        client = servers[number % 2].client(WRITE)
        client.share_rows(table, Terms(keep=True, job=table), rows([number]))
        assert held(client, [number], table) == [number]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(share, range(60)))

    wait_until(lambda: len([*reader.items(Selection(job=table, writer="ci"))]) < 16)
    assert held(reader, range(60), table) == [*range(60)]


def test_keeping_forgetting_and_removing_reach_both_servers(servers, writer, reader, table):
    writer.share_rows(table, Terms(job=table), rows(range(3)))
    item = put(writer, table)
    reader.touch_rows([table])

    writer.keep([item.key])
    writer.keep_rows(table)
    assert writer.forget_rows(table, [key(1), key(7)]) == 1

    assert held(reader, range(3), table) == [0, 2]
    assert all(
        each.keep for each in [*reader.items(Selection(job=table)), *reader.items(Selection(key=item.key))]
    )
    writer.share_rows(table, Terms(job=table), rows([1]))
    assert held(reader, range(3), table) == [0, 1, 2]
    admin = servers[0].client(ADMIN)
    wait_until(lambda: not admin.remove([each.key for each in admin.items(Selection(job=table))]))
    assert held(reader, range(3), table) == []


def test_a_read_token_changes_nothing(writer, reader, table):
    writer.share_rows(table, PLAIN, rows([1]))

    for change in [
        lambda: reader.share_rows(table, PLAIN, rows([2])),
        lambda: reader.forget_rows(table, [key(1)]),
        lambda: reader.keep_rows(table),
        lambda: reader.keep(["0" * 64]),
    ]:
        with pytest.raises(UnavailableError, match="needs the write role"):
            change()

    assert held(reader, [1, 2], table) == [1]


def test_json_works_and_requests_are_bounded(servers, writer, table):
    def find(**body):
        headers = {"Authorization": f"Bearer {READ}"}
        url = servers[1].url + "/v1/rows/find"
        return urllib3.request("POST", url, json={"table": table} | body, headers=headers, timeout=60)

    writer.share_rows(table, PLAIN, rows([1]))

    assert b64decode(find(keys=[key(1).hex()]).json()["rows"][0][0][0]) == value(1)
    refused = [find(keys=["0" * 32] * 10_001), find(keys=["short"]), find(keys=[], most_bytes=2**30)]
    assert [answer.status for answer in refused] == [422] * 3


def test_an_upload_that_only_claims_to_be_a_pack_gives_no_rows(local, writer, reader, table):
    local.add_rows(table, PLAIN, rows([1]))
    [pack] = local.seal_rows(table)
    data = local.read(pack)
    note = pack.notes["cachemgr.pack"]
    odd_notes = [
        {},
        {"cachemgr.pack": 5},
        {"cachemgr.pack": note | {"ttl": "soon"}},
        {"cachemgr.pack": note | {"large": [1]}},
    ]
    odd_bytes = [b"", data[:12], data[:-1], bytes(len(data))]

    for item, body in [(replace(pack, notes=notes), data) for notes in odd_notes] + [
        (replace(pack, size=len(body), digest=digest_bytes(body)), body) for body in odd_bytes
    ]:
        writer.publish([(item, body)])
        assert held(reader, [1], table) == []


def test_a_server_without_row_routes_has_no_rows():
    class NotFound(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        old = RemoteManager(f"http://127.0.0.1:{server.server_port}")
        old.touch_rows(["t"])
        old.keep_rows("t")
        answers = old.row_tables(["t"]), values(old, [1, 2]), old.forget_rows("t", [key(1)])
        server.shutdown()

    assert answers == ([False], [[], []], 0)


def test_the_outbox_holds_its_notes_until_the_server_has_them(
    local, cache_dir, servers, writer, reader, table
):
    kept, private = put(local, f"{table} kept", keep=True), put(local, f"{table} private", job="private")
    local.add_rows(table, KEPT, rows(range(3)))
    outbox = Outbox(cache_dir, servers[0].url)
    outbox.add_items([kept.key, private.key, "0" * 64])
    outbox.add_tables([table, table])
    outbox.add_runs([RunRecord(table, table, 1.0, 2.0)])

    with dead_server() as url:
        Outbox(cache_dir, url).deliver(local, RemoteManager(url), bool)
        with pytest.raises(UnavailableError):
            outbox.deliver(local, RemoteManager(url), bool)
    with ThreadPoolExecutor(3) as pool:
        again = Outbox(cache_dir, servers[0].url + "/")
        list(pool.map(lambda _: again.deliver(local, writer, lambda item: item.job != "private"), range(3)))

    assert [holds(reader, f"{table} {name}") for name in ("kept", "private")] == [True, False]
    assert held(reader, range(3), table) == [0, 1, 2]
    assert [run.id for run in reader.runs(job=table)] == [table]
    assert list(cache_dir.glob("*/outbox/*")) == []


def test_the_outbox_passes_on_what_was_forgotten_meanwhile(local, cache_dir, servers, writer, table):
    for cache in (local, writer):
        cache.share_rows(table, KEPT, rows(range(2)))
    local.forget_rows(table, [key(0)])
    outbox = Outbox(cache_dir, servers[0].url)
    outbox.add_tables([table])

    outbox.deliver(local, writer, lambda item: item.keep)

    assert held(writer, range(2), table) == [1]


def test_the_outbox_is_bounded_and_skips_a_damaged_note(local, cache_dir, servers, writer, table):
    outbox = Outbox(cache_dir, servers[0].url)
    for _ in range(3):
        outbox.add_tables([table])
    [note] = cache_dir.glob("*/outbox/*/*")
    for number in range(MAX_NOTES + 5):
        note.with_name(f"{number:020d}-0.0.runs").write_text(json.dumps("garbage"))

    outbox.add_runs([RunRecord(table, table, 1.0, 2.0)])

    assert len(list(note.parent.iterdir())) == MAX_NOTES + 1
    outbox.deliver(local, writer, bool)
    assert [run.id for run in writer.runs(job=table)] == [table]
