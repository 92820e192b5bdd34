import pytest
import urllib3

from cachemgr.errors import InputError, UnavailableError
from cachemgr.service.server import listen
from cachemgr.service.tokens import Caller, Role, Tokens
from items import PARSE, entry, holds, put
from servers import ADMIN, READ, WRITE, Server

KEY = "f" * 64
OPEN = {"GET /healthz", "GET /readyz"}
FOR_WRITERS = {"PUT /v1/items/{key}", "POST /v1/runs"}
FOR_ADMINS = {"DELETE /v1/items/{key}", "POST /v1/remove", "POST /v1/prune", "POST /v1/verify"}


def role_of(route):
    if route in OPEN or route in FOR_ADMINS:
        return 0 if route in OPEN else Role.ADMIN
    writes = "/leases/" in route or route.endswith(("/keep", "/forget")) or route in FOR_WRITERS
    return Role.WRITE if writes else Role.READ


def test_every_route_needs_its_role_and_no_more(http):
    paths = http("GET", "/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    assert set(routes) > OPEN | FOR_ADMINS

    for route in routes:
        method, path = route.format(key=KEY).split()
        for role, token in [
            (0, None),
            (0, "wrong"),
            (Role.READ, READ),
            (Role.WRITE, WRITE),
            (Role.ADMIN, ADMIN),
        ]:
            status = http(method, path, token).status
            if role < role_of(route):
                assert status == (403 if role else 401), (route, token)
            else:
                assert status in (200, 404, 422), (route, token)


def test_a_refused_client_is_told_why(server):
    with pytest.raises(UnavailableError, match="needs a token; set CACHEMGR_TOKEN"):
        server.client().lookup(["a"], [PARSE])
    with pytest.raises(UnavailableError, match="needs the write role"):
        server.client(READ).publish([entry("refused", bytes(20_000_000))])
    item = put(server.client(WRITE), "undeletable")
    with pytest.raises(UnavailableError, match="needs the admin role"):
        server.client(WRITE).remove([item.key])

    assert holds(server.client(READ), "undeletable")
    assert not holds(server.client(READ), "refused")
    assert "secret" not in server.log


@pytest.mark.parametrize("header", ["Bearer", "Bearer \xe9", f"Basic {ADMIN}", ADMIN])
def test_a_malformed_authorization_is_refused(http, header):
    assert http("GET", "/v1/stats", headers={"Authorization": header}).status == 401


def test_tokens_are_read_as_people_type_them():
    tokens = Tokens({"CACHEMGR_READ_TOKENS": " a , ,both,", "CACHEMGR_ADMIN_TOKENS": "ops: b:c\n,both"})

    assert tokens.caller(b"a") == Caller("read-1", Role.READ)
    assert tokens.caller(b"b:c") == tokens.caller(b"ops: b:c") == Caller("ops", Role.ADMIN)
    assert tokens.caller(b"both").role == Role.ADMIN
    assert tokens.caller(b"") is tokens.caller(b"ops") is None
    with pytest.raises(InputError, match="CACHEMGR_WRITE_TOKENS: token 1 needs a secret"):
        Tokens({"CACHEMGR_WRITE_TOKENS": "ci:"})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "cache.example"])
def test_without_tokens_only_loopback_is_listened_on(host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *address, **options: pytest.fail("it listened"))

    with pytest.raises(InputError, match="only on loopback"):
        listen(host, 0, Tokens({"CACHEMGR_READ_TOKENS": " , "}))


def test_without_tokens_other_sites_pages_are_refused(tmp_path):
    with Server(tmp_path / "served") as server:

        def status(method, path, headers):
            return urllib3.request(method, server.url + path, headers=headers, timeout=60).status

        for headers in [
            {"Host": f"other.example:{server.port}"},
            {"Host": "localhost.other.example"},
            {"Host": "[broken"},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        ]:
            assert status("GET", "/v1/stats", headers) == status("POST", "/v1/prune", headers) == 403, headers
        for headers in [{}, {"Origin": server.url, "Sec-Fetch-Site": "same-origin"}, {"Host": "localhost:1"}]:
            assert status("POST", "/v1/prune", headers) == 200, headers
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert (status("GET", "/v1/stats", link), status("POST", "/v1/prune", link)) == (200, 403)
