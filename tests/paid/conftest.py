import pytest


@pytest.fixture(params=["sync", "async"])
def flavour(request):
    return request.param
