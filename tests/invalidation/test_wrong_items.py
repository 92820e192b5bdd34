"""A run that goes wrong, or whose functions edit things in place, leaves no wrong item behind."""

import pytest

LINES = ["the cat", "The dog", "a bird", "the cat", "an owl", "A fox"]


@pytest.fixture(params=["driver", "fork"])
def project(project, request):
    project.place = request.param
    return project


def test_an_input_rewritten_after_the_scan_and_then_restored(project):
    project.write_job("""
        import time
        from cachemgr_client.limits import Clock, Limits

        class Rewriting(Clock):
            # A run asks the time when it starts, and next when it takes up its first split.
            asked = 0
            def now(self):
                self.asked += 1
                if self.asked == 2 and "REWRITE" in os.environ:
                    with open("in/c.txt", "w") as file:
                        file.write("an elk\\nA fly\\n")
                return time.time()

        cm.configure(clock=Rewriting(), workers=1, limits=Limits())
        show(cm.read_text("in").map(str.upper).collect())
    """)
    rewritten = project.run(env={"REWRITE": "1"})
    project.write("in/c.txt", "an owl\nA fox\n")

    restored = project.run()

    assert rewritten.result[-2:] == ["AN ELK", "A FLY"]
    assert restored.result == [line.upper() for line in LINES]


def test_a_side_input_rewritten_during_a_task_and_then_restored(project):
    project.write("stop.txt", "old")
    project.write_job("""
        import ctypes
        def f(line):
            before = open("stop.txt").read()
            if line == "an owl":  # as another process would: unseen
                ctypes.CDLL(None).rename(b"next.txt", b"stop.txt")
            return before
        show(cm.read_text("in/c.txt").map(f).collect())
    """)
    project.write("next.txt", "new")
    mixed = project.run()
    project.write("stop.txt", "old")

    assert (mixed.result, project.run().result) == (["old", "new"], ["old", "old"])


def test_a_mapper_with_a_connection_runs_uncached_after_the_steps_that_hit(project):
    project.write_job("""
        import sqlite3
        db = sqlite3.connect(":memory:")
        def lower(line):
            mark("lower")
            return line.lower()
        def size(line):
            mark("size")
            return db.execute("select length(?)", [line]).fetchone()[0]
        show(cm.read_text("in").map(lower).map(size).reduce(max))
    """)
    project.run()

    warm, strict = project.run(), project.run(strict=1, status=1)

    assert (warm.result, warm.calls) == (7, {"size": 6})
    [warning] = warm.warnings
    assert "db is a database connection" in warning
    assert warm.reasons == [f"uncacheable: {warning}"]
    assert "CacheError" in strict.stderr and "db is a database connection" in strict.stderr
    assert strict.calls == {}


def test_functions_that_edit_their_arguments_agree_cold_warm_and_half_warm(project):
    project.write_job("""
        def parse(line): return {"words": line.lower().split()}
        def tag(row):
            row["words"].append(os.environ["TAG"])
            return len(row["words"][0]) > 2, row["words"]
        def extend(left, right):
            left.extend(right)
            return left
        show(dict(cm.read_text("in").map(parse).map(tag).reduce_by_key(extend).collect()))
    """)

    def expected(lines, tag):
        groups = {}
        for words in (line.lower().split() for line in lines):
            groups.setdefault(len(words[0]) > 2, []).extend([*words, tag])
        return groups

    for tag in "xxy":
        assert project.run(env={"TAG": tag}).result == expected(LINES, tag)
    project.write("in/d.txt", "the end\n")
    assert project.run(env={"TAG": "x"}).result == expected([*LINES, "the end"], "x")


@pytest.mark.parametrize(
    "cut_short", ["job.collect()", "job.take(1)", "next(iter(job.flat_map(lambda line: [line] * 3)))"]
)
def test_a_run_cut_short_stores_no_part_of_a_split(project, cut_short):
    project.write_job(f"""
        FAILS = True
        @cm.op(ignore="FAILS")
        def upper(line):
            if FAILS and line == "A fox":
                raise KeyError(line)
            return line.upper()
        job = cm.read_text("in").map(upper)
        try:
            {cut_short}
        except KeyError:
            pass
        FAILS = False
        show(job.collect())
    """)

    assert project.run().result == [line.upper() for line in LINES]


def test_keys_from_two_hash_seeds_meet_as_in_a_dict(project):
    project.write_job("""
        def keys(line):
            mark("keys")
            number = 1.0 if line[0].isupper() else 1
            return [*line.split(), (line[0], None), None, number, frozenset(line.split())]
        counts = cm.read_text("in").flat_map(keys).count_by_value().collect()
        import collections, pathlib
        lines = "".join(path.read_text() for path in pathlib.Path("in").iterdir()).splitlines()
        mark = len
        expected = collections.Counter(sum(map(keys, lines), []))
        show([dict(counts) == expected, len(counts) - len(dict(counts))])
    """)
    project.run()
    for name, text in {"d": "A cat\n", "e": "cat the\n", "f": "The owl\n"}.items():
        project.write(f"in/{name}.txt", text)

    run = project.run()

    assert (run.result, run.calls) == ([True, 0], {"keys": 3})
