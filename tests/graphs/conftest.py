import pytest

from tables import Table


@pytest.fixture
def orders(project):
    """About 20 splits. A customer's ten orders stand together, so they lie in one split or two."""
    rows = [{"order": n, "customer": n // 10, "total": n * n % 97} for n in range(600)]
    return Table(project.folder / "orders.jsonl", rows, split_size=1400)


@pytest.fixture
def customers(project):
    return Table(
        project.folder / "customers.jsonl", [{"customer": n, "city": f"city {n % 7}"} for n in range(70)]
    )
