"""Two servers on one Redis and one store."""

import time

import pytest
import redis
import urllib3

from cachemgr.errors import UnavailableError
from cachemgr.run_record import RunRecord
from logs import log_lines, top_errors
from proxies import tls_proxy
from servers import TOKENS, WRITE, Redis, Server
from signing_in import cookie_of, get, sign_in


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), persistent=False) as index:
        yield index


@pytest.fixture(scope="module")
def servers(index, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    with Server(store, TOKENS, redis=index.url) as one, Server(store, TOKENS, redis=index.url) as other:
        yield one, other


def test_a_run_recorded_at_either_shows_at_once_everywhere(servers):
    for count, (writing, reading) in enumerate([servers, servers[::-1]], start=1):
        run = RunRecord(f"run-{count}-abc", "shared", time.time(), 1, avoided_seconds=10)
        writing.client(WRITE).record_runs([run])

        assert get(f"{reading.url}/v1/savings?job=shared").json()["saved_seconds"] == 10 * count
        assert f'saved_seconds{{job="shared"}} {10 * count}.0' in get(f"{reading.url}/metrics").data.decode()
        for page in ("", "runs", "jobs", f"runs/run-{count}"):
            assert run.id in get(f"{reading.url}/{page}").data.decode()


def test_a_session_opens_both_and_signing_out_of_one_ends_it_for_a_copy_too(servers):
    one, other = servers
    cookie, colleague = cookie_of(sign_in(one.url)), cookie_of(sign_in(one.url))
    assert [get(server.url, cookie).status for server in servers] == [200, 200]

    urllib3.request("POST", f"{other.url}/sign-out", headers={"Cookie": cookie}, redirect=False, timeout=90)

    assert [get(server.url, cookie).status for server in servers] == [401, 401]
    assert get(other.url, colleague).status == 200


def test_history_is_read_and_sessions_begin_while_redis_is_full(servers, index):
    one, other = servers
    one.client(WRITE).record_runs([RunRecord("before", "full", time.time(), 1)])
    client = redis.Redis.from_url(index.url)
    client.config_set("maxmemory", 1)
    try:
        with pytest.raises(UnavailableError, match="memory"):
            one.client(WRITE).record_runs([RunRecord("after", "full", time.time(), 1)])

        assert get(f"{other.url}/v1/savings?job=full").json()["runs"] == 1
        assert b"runs/before" in get(other.url, cookie_of(sign_in(other.url))).data
    finally:
        client.config_set("maxmemory", 0)


def test_behind_a_tls_proxy_with_a_prefix_a_job_shares_and_the_cookie_is_secure(servers, log_job, tmp_path):
    with tls_proxy(servers, "/tools/cache", tmp_path) as proxy:
        url, pool = f"{proxy.url}/tools/cache", urllib3.PoolManager(ca_certs=str(proxy.certificate))
        trust = {"SSL_CERT_FILE": str(proxy.certificate)}
        settings = {"server": url, "token": WRITE, "policy": "always", "workers": 1, "env": trust}
        log_job.write("access.log", log_lines(100))
        cold, warm = (log_job.run(dir=tmp_path / name, **settings) for name in ("one", "other"))

        assert (warm.result, warm.calls, cold.warnings + warm.warnings) == (top_errors(log_job), {}, [])
        assert get(f"{url}/runs/{warm.report.id[:8]}", pool=pool).status == 200

        reply = sign_in(url, pool, next="jobs?period=7d")

        attributes = reply.headers["Set-Cookie"].lower().split("; ")[1:]
        assert sorted(attributes) == ["httponly", "max-age=1209600", "samesite=lax", "secure"]
        assert reply.headers["Location"] == "./jobs?period=7d"
        assert [get(f"{url}/jobs", cookie_of(reply), pool).status for _ in servers] == [200, 200]
