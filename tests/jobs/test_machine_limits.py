"""A container's share of the processors, and a temporary folder that cannot be used."""

import pytest

from cachemgr_client.cores import quota_cores


@pytest.mark.parametrize(
    ("texts", "cores"),
    [(["150000 100000"], 2), (["max 100000"], None), (["50000", "100000"], 1), (["-1", "100000"], None)],
)
def test_a_quota_of_either_version_gives_whole_cores(project, texts, cores):
    paths = tuple(str(project.write(f"{n}", f"{text}\n")) for n, text in enumerate(texts))

    assert quota_cores(((str(project.folder / "absent"),), paths)) == cores


def test_a_sort_spills_to_another_folder_where_tmpdir_is_unusable(project):
    (project.folder / "fallback").mkdir()
    project.write("numbers.txt", "".join(f"{n}\n" for n in range(100)))
    project.write_job("""
        import glob, random

        blocks = cm.read_text("numbers.txt", split_size=20).map(lambda n: random.Random(n).randbytes(10**6))
        records = iter(blocks.sort_by())
        next(records)
        show(sum(map(os.path.getsize, glob.glob("fallback/*/*"))) > 10**7)
    """)

    run = project.run(env={"TMPDIR": "absent", "TEMP": "fallback"}, policy="off", workers=1)

    assert (run.result, run.warnings) == (True, [])
