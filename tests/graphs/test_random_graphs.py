import pytest

from cachemgr_client.limits import Limits
from graphs.random_graphs import check_random_graph


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow(after=5)
def test_every_run_equals_the_nested_loops(seed, tmp_path):
    check_random_graph(seed, tmp_path, workers=1)


@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.slow(after=4)
def test_sides_that_outgrow_a_partition_equal_the_nested_loops(seed, tmp_path):
    check_random_graph(
        seed, tmp_path, runs=3, workers=1, limits=Limits(partition_weight=1500, bundle_bytes=500)
    )


@pytest.mark.parametrize("seed", range(200, 205))
@pytest.mark.slow(after=2)
def test_three_workers_equal_the_nested_loops(seed, tmp_path):
    check_random_graph(seed, tmp_path, workers=3)
