import pytest
import redis

from cachemgr.history import History
from cachemgr.history.redis_store import RedisRunStore
from cachemgr.history.sqlite_store import SqliteRunStore
from servers import Redis


@pytest.fixture(scope="package")
def real_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), persistent=False) as server:
        yield server


@pytest.fixture
def client(real_redis):
    client = redis.Redis.from_url(real_redis.url)
    client.flushall()
    return client


@pytest.fixture(params=["sqlite", "redis"])
def open_history(request, tmp_path):
    """Opens the same store again, as another process would. With a `folder`, it has another catalog."""
    client = request.getfixturevalue("client") if request.param == "redis" else None

    def reopen(folder="", **limits):
        (tmp_path / folder).mkdir(exist_ok=True)
        path = str(tmp_path / "history.sqlite")
        store = RedisRunStore(client, **limits) if client else SqliteRunStore(path, **limits)
        return History(store, str(tmp_path / folder))

    return reopen
