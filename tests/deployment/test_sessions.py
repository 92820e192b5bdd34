import time
from urllib.parse import urljoin

import pytest

from servers import ADMIN, READ, TOKENS, Server, wait_until
from signing_in import cookie_of, get, sign_in


def test_a_session_outlives_a_restart_but_neither_its_token_nor_its_time(tmp_path):
    with Server(tmp_path, TOKENS) as server:
        kept, withdrawn = (cookie_of(sign_in(server.url, token=token)) for token in (READ, ADMIN))

    with Server(tmp_path, TOKENS | {"CACHEMGR_ADMIN_TOKENS": "new"}, session_lifetime="2s") as server:
        assert [get(server.url, cookie).status for cookie in (kept, withdrawn)] == [200, 401]

        began = time.time()
        reply = sign_in(server.url)
        assert (reply.status, "Max-Age=2;" in reply.headers["Set-Cookie"]) == (303, True)
        wait_until(lambda: time.sleep(0.1) or get(server.url, cookie_of(reply)).status == 401)

        assert time.time() - began >= 2
        assert get(server.url, kept).status == 200


@pytest.mark.parametrize(
    ("headers", "secure"),
    [
        ({}, False),
        ({"Origin": "http://cache.example"}, False),
        ({"Origin": "https://cache.example"}, True),
        ({"X-Forwarded-Proto": "https, http"}, True),
        ({"Forwarded": 'for=192.0.2.1;Proto="https"'}, True),
    ],
)
def test_the_cookie_is_secure_when_anything_shows_tls(server, headers, secure):
    assert ("Secure" in sign_in(server.url, headers=headers).headers["Set-Cookie"]) == secure


@pytest.mark.parametrize(
    "address", ["//other.example", "https://other.example", "\\\\other.example", "a\r\nb: c"]
)
def test_signing_in_leads_to_no_other_site(server, address):
    reply = sign_in(server.url, next=address)

    assert urljoin(f"{server.url}/sign-in", reply.headers["Location"]).startswith(f"{server.url}/")
    assert "\\" not in reply.headers["Location"] and "b" not in reply.headers


def test_the_cache_folder_holds_no_cookie_and_no_token(server):
    cookie = cookie_of(sign_in(server.url)).partition("=")[2]

    files = list(server.folder.glob("*/sessions-v1/*"))

    assert files and not any(file.read_bytes() or cookie in file.name or READ in file.name for file in files)
