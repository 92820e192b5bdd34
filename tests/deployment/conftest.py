import pytest

from servers import TOKENS, Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served"), TOKENS) as server:
        yield server
