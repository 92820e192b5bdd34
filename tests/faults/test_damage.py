import json
import shutil

import pytest

from logs import LINES, item_files, top_errors


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "a byte flipped": flip_a_byte,
    "deleted": lambda path: path.unlink(),
}

FILLING_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
exec(open("job.py").read())
"""


def is_sound(project):
    return json.loads(project.cachemgr("verify", "--json").stdout)["damaged"] == []


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow(after=2)
def test_damaged_items_are_computed_again(log_job, cache_dir, damage):
    # On a busy machine the step could pass for costly, and leave a pack of rows that no later run reads.
    log_job.edit("job.py", ".map(parse)", ".map(cm.op(parse, per_record=False))")
    log_job.run(policy="always")
    for path in item_files(cache_dir):
        DAMAGE[damage](path)

    rerun = log_job.run(policy="always")

    assert (rerun.result, rerun.calls["parse"]) == (top_errors(log_job), LINES)
    assert len(rerun.warnings) == 1
    assert "damaged" in {reason["kind"] for reason in rerun.report.reasons}
    assert log_job.run().calls == {}
    assert is_sound(log_job)


def test_items_that_swapped_files_are_not_mistaken_for_each_other(log_job, cache_dir):
    log_job.run(policy="always")
    paths = item_files(cache_dir)
    contents = [path.read_bytes() for path in paths]
    for path, data in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(data)

    assert log_job.run(policy="always").result == top_errors(log_job)


@pytest.mark.parametrize(
    "garbage", [None, b"", b"not a database" * 1000], ids=["deleted", "empty", "garbage"]
)
@pytest.mark.slow(after=2)
def test_a_lost_index_is_rebuilt_from_the_items(log_job, cache_dir, garbage):
    log_job.run()
    for path in [*cache_dir.rglob("index.sqlite*"), *cache_dir.rglob("memo.sqlite*")]:
        path.unlink()
        if garbage is not None and path.suffix == ".sqlite":
            path.write_bytes(garbage)

    rerun = log_job.run()

    assert (rerun.result, rerun.calls) == (top_errors(log_job), {})
    assert len(rerun.warnings) <= 1
    assert is_sound(log_job)
    assert len(json.loads(log_job.cachemgr("runs", "--json").stdout)) == 2


def test_a_cache_that_is_deleted_during_a_run_costs_only_time(log_job, cache_dir):
    log_job.run(policy="always")
    log_job.edit("job.py", ">= 400", f">= 500 and not __import__('shutil').rmtree({str(cache_dir)!r}, True)")

    rerun = log_job.run(policy="always", workers=1)

    assert rerun.result == top_errors(log_job, least=500)
    assert rerun.calls["parse"] > 0
    shutil.rmtree(cache_dir, ignore_errors=True)


@pytest.mark.parametrize("room", [0, 50_000])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow(after=2)
def test_a_full_disk_costs_one_warning(log_job, room, workers):
    full = log_job.run("-c", FILLING_DISK.format(room), policy="always", workers=workers)

    assert (full.result, full.calls["parse"]) == (top_errors(log_job), LINES)
    assert len(full.warnings) == 1
    assert log_job.run().result == full.result
    assert is_sound(log_job)


def test_a_cache_directory_that_cannot_be_made_costs_one_warning(log_job):
    finished = log_job.run(dir=log_job.folder / "access.log" / "cache")

    assert finished.result == top_errors(log_job)
    assert len(finished.warnings) == 1


def test_a_result_larger_than_the_cache_is_returned_and_not_stored(log_job):
    log_job.write_job("show(cm.read_text('access.log').map(str.upper).sort_by().collect())")

    finished = log_job.run(max_size="5KB", policy="always")

    assert finished.result == sorted((log_job.folder / "access.log").read_text().upper().splitlines())
    assert len(finished.warnings) == 1
    assert json.loads(log_job.cachemgr("stats", "--json").stdout)["bytes"] <= 5000


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("value", ["lambda: line", "(part for part in [line])"])
def test_values_that_cannot_be_stored_still_flow(log_job, value, workers):
    log_job.write_job(f"""
        def defer(line):
            return line[:7], {value}

        def force(pair):
            return [item() if callable(item) else next(item) for item in pair[1]]

        groups = cm.read_text("access.log", split_size=5000).map(defer).group_by_key()
        show(sorted(groups.flat_map(force).collect()))
    """)

    finished = log_job.run(policy="always", workers=workers)

    assert finished.result == sorted((log_job.folder / "access.log").read_text().splitlines())
    assert len(finished.warnings) <= 1
    assert any(reason.startswith("not-stored") and "defer" in reason for reason in finished.reasons)
