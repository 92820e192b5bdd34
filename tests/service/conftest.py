import pytest
import urllib3

from servers import TOKENS, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by tests, so each uses origins and job names of its own."""
    with Server(tmp_path_factory.mktemp("served"), TOKENS, max_size="50MB") as server:
        yield server


@pytest.fixture
def http(server):
    def request(method, path, token=None, headers=(), **options):
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        return urllib3.request(
            method, server.url + path, headers=headers, retries=False, timeout=60, **options
        )

    return request
