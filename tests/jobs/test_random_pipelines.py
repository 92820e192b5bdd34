import pytest

import cachemgr_client as cm
from cachemgr_client.limits import Limits
from pipelines import check_random_history


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow(after=6)
def test_every_run_equals_the_plain_loop(seed, tmp_path):
    check_random_history(seed, tmp_path, workers=1)


@pytest.mark.parametrize("seed", range(100, 120))
@pytest.mark.slow(after=5)
def test_results_that_outgrow_a_partition_equal_the_plain_loop(seed, tmp_path):
    with cm.configure(limits=Limits(partition_weight=1500, bundle_bytes=500)):
        check_random_history(seed, tmp_path, runs=4, workers=1)


@pytest.mark.parametrize("seed", range(200, 203))
@pytest.mark.slow(after=1)
def test_worker_processes_equal_the_plain_loop(seed, project, request):
    project.write_job(f"""
        import pathlib, sys
        sys.path.insert(0, {str(request.config.rootpath / "tests")!r})
        from pipelines import check_random_history
        for seed in range({seed}0, {seed}3):
            check_random_history(seed, pathlib.Path.cwd(), workers=2)
        show("checked")
    """)

    assert project.run().result == "checked"
