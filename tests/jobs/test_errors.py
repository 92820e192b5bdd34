import pytest

import cachemgr_client as cm
from logs import LINES, log_lines, top_errors

CUSTOM_ERROR = """
    import time

    class BadRow(Exception):
        def __init__(self, line, why):
            super().__init__(f"{why}: {line}")
            self.line = line

    def check(line):
        time.sleep(0.0005)
        if line.startswith("bad"):
            raise BadRow(line, "not a request")
        return line

    try:
        cm.read_text("access.log", split_size=1000).map(check).write_text("out.txt")
    except BadRow as error:
        import traceback
        show((error.line, error.__notes__, traceback.extract_tb(error.__traceback__)[-1].name))
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_the_first_exception_arrives_as_its_own_type_with_its_line(project, workers):
    project.write("access.log", log_lines(700) + "bad one\n" + log_lines(200, seed=1) + "bad two\n")
    project.write_job(CUSTOM_ERROR)

    line, notes, function = project.run(workers=workers).result

    assert (line, function) == ("bad one", "check")
    assert notes == ["in operation 1, map(check), at access.log, line 701"]
    assert sorted(path.name for path in project.folder.iterdir()) == ["access.log", "job.py"]


def test_a_failed_run_leaves_its_finished_splits_and_no_partial_item(log_job):
    log_job.append("access.log", "broken\n")
    failed = log_job.run(status=1, policy="always", workers=1)
    log_job.write("access.log", log_lines())

    mended = log_job.run(policy="always")

    assert f"access.log, line {LINES + 1}" in failed.stderr
    assert mended.result == top_errors(log_job)
    assert 0 < mended.calls["parse"] < LINES / 10


def test_a_failed_write_leaves_the_old_output(tmp_path):
    (tmp_path / "in.txt").write_text("1\n2\nx\n")
    (tmp_path / "out.txt").write_text("old\n")

    with pytest.raises(ValueError, match="invalid literal"):
        cm.read_text(tmp_path / "in.txt").map(int).write_jsonl(tmp_path / "out.txt")

    assert (tmp_path / "out.txt").read_text() == "old\n"


def test_a_missing_file_and_an_undecodable_byte_are_named(tmp_path):
    with pytest.raises(cm.InputError, match=r"absent\.txt"):
        cm.read_text(tmp_path / "absent.txt").count()

    (tmp_path / "latin.txt").write_bytes(b"tea\ncaf\xe9\n")
    with pytest.raises(cm.InputError, match=r"latin\.txt, line 2.*encoding="):
        cm.read_text(tmp_path / "latin.txt").count()


def test_stop_iteration_from_a_function_does_not_end_the_data(tmp_path):
    (tmp_path / "in.txt").write_text("a\n\nb\n")

    with pytest.raises(StopIteration):
        cm.read_text(tmp_path / "in.txt").map(lambda line: next(iter(line))).collect()


def test_a_keyed_operation_says_that_it_takes_pairs(tmp_path):
    (tmp_path / "in.txt").write_text("word\n")

    with pytest.raises(ValueError, match=r"group_by_key takes \(key, value\) pairs, but is fed 'word'"):
        cm.read_text(tmp_path / "in.txt").group_by_key().collect()


def test_a_built_in_method_that_takes_no_record_is_refused_before_the_run():
    assert cm.from_items(["a"]).map(str.upper).collect() == ["A"]
    with pytest.raises(cm.InputError, match="calls its function with one argument"):
        cm.from_items(["a"]).map("text".upper).collect()
