import zlib
from pathlib import Path

import pytest

import cachemgr_client as cm

MIB = 1 << 20
CAPPED_JOB = """
    import resource

    with open("/proc/self/statm") as statm:
        cap = int(statm.read().split()[0]) * resource.getpagesize() + 400 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        cm.{reader}({name!r}).count()
    except cm.InputError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("reader", "name", "start", "expected"),
    [
        ("read_text", "in", b"a\nb\n", "line 3: a record is longer than the limit of 64 MiB"),
        ("read_jsonl", "in.gz", b"1\n", "line 2: a record is longer than the limit of 64 MiB"),
        ("read_csv", "in", b"a,b", "line 1: a record is longer than the limit of 64 MiB"),
        (
            "read_csv",
            "in",
            b'a,b\n1,2\n3,"\n\n',
            "line 3: a record is longer than the limit of 64 MiB. Is a quote",
        ),
    ],
)
@pytest.mark.slow(after=1)
def test_a_record_of_gigabytes_is_refused_within_a_memory_cap(project, reader, name, start, expected):
    with open(project.folder / name, "wb") as file:
        if name.endswith(".gz"):
            file.write(zlib.compress(start, wbits=31) + zlib.compress(bytes(4 * MIB), wbits=31) * 1024)
        else:
            file.write(start + b"filler")
            file.truncate(4096 * MIB)
    project.write_job(CAPPED_JOB.format(reader=reader, name=name))

    assert project.run(workers=1).stdout.startswith(f"{name}, {expected}")


def test_the_limit_is_exact(uncached):
    Path("in").write_bytes(b"a\r\n" + b"x" * (64 * MIB) + b"\r\nb")
    assert cm.read_text("in").map(len).collect() == [1, 64 * MIB, 1]

    Path("in").write_bytes(b"a\r\n" + b"x" * (64 * MIB + 1) + b"\nb")
    with pytest.raises(cm.InputError, match="line 2: a record is longer"):
        cm.read_text("in").count()
    Path("in").unlink()
