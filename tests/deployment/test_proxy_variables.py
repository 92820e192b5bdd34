import base64
import json
import re
import subprocess
import sys

import pytest

from cachemgr.errors import UnavailableError
from cachemgr.remote import RemoteManager
from proxies import forward_proxy
from servers import READ, dead_server


@pytest.fixture
def proxy(server, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with forward_proxy(server) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("variables", "proxied"),
    [
        ({"HTTP_PROXY": "{url}"}, True),
        ({"http_proxy": "{address}"}, True),
        ({"HTTPS_PROXY": "{url}"}, False),
        ({"HTTP_PROXY": "{url}", "http_proxy": ""}, False),
        ({"HTTP_PROXY": "{url}", "NO_PROXY": "example.org,10.0.0.0/8"}, True),
        ({"HTTP_PROXY": "{url}", "NO_PROXY": "example.org, 127.0.0.1"}, False),
        ({"HTTP_PROXY": "{url}", "no_proxy": "127.0.0.0/8"}, False),
        ({"HTTP_PROXY": "{url}", "NO_PROXY": "*"}, False),
    ],
)
def test_the_client_obeys_them(server, proxy, monkeypatch, variables, proxied):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(url=proxy.url, address=proxy.url.removeprefix("http://")))

    assert server.client(READ).stats().max_size
    assert [url for url, _ in proxy.seen] == [f"{server.url}/v1/stats"] * proxied


def test_a_name_is_exempt(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "LOCALHOST")

    assert RemoteManager(f"http://localhost:{server.port}", READ).stats().max_size
    assert proxy.seen == []


def test_a_proxys_password_is_sent_to_it_and_shown_in_no_message(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p%40ss@"))
    server.client(READ).stats()
    assert proxy.seen[0][1]["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"

    with dead_server() as dead:
        for url in (
            dead.replace("//", "//me:hidden@"),
            "socks5://me:hidden@127.0.0.1",
            "http://me:hidden@[:x",
        ):
            monkeypatch.setenv("HTTP_PROXY", url)
            with pytest.raises(UnavailableError, match=r"(?i)proxy") as raised:
                server.client(READ).stats()
            assert "hidden" not in str(raised.value)


def test_the_images_health_check_ignores_them(server, proxy, monkeypatch, request):
    root = request.config.rootpath
    code = json.loads(re.search(r'CMD (\["python".*)', (root / "Dockerfile").read_text())[1])[-1]
    assert code in (root / "docker-compose.yml").read_text()
    monkeypatch.setenv("http_proxy", proxy.url)

    def check(url):
        program = code.replace("http://127.0.0.1:8765", url)
        return subprocess.run([sys.executable, "-c", program], capture_output=True).returncode

    assert (check(server.url), check(f"{server.url}/elsewhere"), proxy.seen) == (0, 1, [])
