import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, apart from the cache."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"
