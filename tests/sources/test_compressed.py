import bz2
import gzip
import lzma
import os
from pathlib import Path

import pytest
import zstandard

import cachemgr_client as cm
from cachemgr.embedded import open_embedded
from cachemgr_client.sources import content
from marks import mark

FORMATS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstandard}
LINES = [f"request {n} took {n * n % 977} ms" for n in range(3000)]
DATA = "\n".join(LINES).encode()
every_format = pytest.mark.parametrize("suffix", FORMATS)


def seen(line):
    mark("seen")
    return line


@every_format
def test_a_log_still_hits_after_it_is_rotated_and_compressed(suffix, calls):
    Path("app.log").write_bytes(DATA)
    job = cm.read_text("app.log*", split_size="8KB").map(seen)
    job.collect()
    calls()

    Path(f"app.log.1.{suffix}").write_bytes(FORMATS[suffix].compress(DATA))
    Path("app.log").write_text("a new line\n")

    assert job.collect() == ["a new line", *LINES]
    assert calls() == {"seen": 1}


@every_format
@pytest.mark.parametrize("padding", [0, 4, 70_000])
def test_joined_members_yield_all_records(suffix, padding):
    members = map(FORMATS[suffix].compress, (DATA[:1001], b"", DATA[1001:]))
    Path(f"in.{suffix}").write_bytes(b"".join(member + bytes(padding) for member in members))
    assert cm.read_text(f"in.{suffix}", split_size="8KB").collect() == LINES


@every_format
def test_data_that_inflates_a_lot(suffix):
    Path(f"in.{suffix}").write_bytes(FORMATS[suffix].compress((b"x" * 1023 + b"\n") * 3072))
    assert cm.read_text(f"in.{suffix}").map(len).collect() == [1023] * 3072


@every_format
@pytest.mark.parametrize("harm", ["cut in half", "last byte gone", "second member damaged"])
def test_a_damaged_file_is_an_error_and_stores_nothing(suffix, harm, calls, cache_dir):
    whole = FORMATS[suffix].compress(DATA)
    damaged = {
        "cut in half": whole[: len(whole) // 2],
        "last byte gone": whole[:-1],
        "second member damaged": whole + b"?" + whole[1:],
    }
    Path(f"in.{suffix}").write_bytes(damaged[harm])

    with pytest.raises(cm.InputError, match=f"^in.{suffix} is (truncated|damaged)"):
        cm.read_text(f"in.{suffix}", split_size="8KB").map(seen).collect()

    assert not calls()
    assert open_embedded(str(cache_dir), 10**9).stats().items == 0


@pytest.mark.parametrize("budget", [0, 20_000, content.SPOOL_BUDGET])
def test_workers_read_a_compressed_file_whatever_the_spool_holds(budget, project):
    (project.folder / "in.gz").write_bytes(gzip.compress(DATA))
    (project.folder / "tmp").mkdir()
    project.write_job(f"""
        import time
        from cachemgr_client.sources import content

        content.SPOOL_BUDGET = {budget}
        slowly = lambda lines: time.sleep(0.05) or lines
        show(cm.read_text("in.gz", split_size="8KB").map_batches(slowly).collect())
    """)

    assert project.run(workers=2, env={"TMPDIR": str(project.folder / "tmp")}).result == LINES
    assert not os.listdir(project.folder / "tmp")


@every_format
def test_an_output_is_compressed_by_its_name(suffix):
    Path("in").write_bytes(DATA)
    cm.read_text("in").write_text(f"out.{suffix}")
    with FORMATS[suffix].open(f"out.{suffix}", "rb") as file:
        assert file.read() == DATA + b"\n"
