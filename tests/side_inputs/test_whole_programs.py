"""Native reads and children in programs of their own, which load the C library when they need it."""

import shutil
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import cachemgr_client
from projects import Project


def set_rate(project, rate):
    with closing(sqlite3.connect(project.folder / "rates.db")) as connection:
        connection.executescript(f"drop table if exists t; create table t as select {rate}")


def test_a_pure_python_job_does_not_load_the_library(project):
    project.write("words.txt", "a b\n")
    project.write_job("""
        import numpy, sqlite3, ssl
        is_loaded = lambda: "libcachemgr-trace" in open("/proc/self/maps").read()
        before = cm.cached(lambda: open("words.txt").read() and is_loaded())()
        show((before, cm.cached(lambda: os.system("true") or is_loaded())()))
    """)

    assert project.run().result == (False, True)


def test_workers_see_the_reads_of_a_library_that_the_step_imports(project):
    project.write("numbers.txt", "".join(f"{number}\n" for number in range(4000)))
    project.write_job("""
        import functools

        @functools.cache
        def factor():
            from lxml import etree
            return int(etree.parse("factor.xml").getroot().text)

        def scale(line):
            if line == "3999":
                mark("last")
            return int(line) * factor()

        cm.cached(lambda: os.system("true"))()  # the workers are forked with the library loaded
        show(sum(cm.read_text("numbers.txt").map(scale).collect()))
    """)
    runs = []

    for factor in 1, 1, 2:
        project.write("factor.xml", f"<a>{factor}</a>")
        runs.append(project.run(policy="always", workers=2, split_size="4KiB"))

    total = sum(range(4000))
    assert [(run.result, run.calls["last"], run.warnings) for run in runs] == [
        (total, 1, []),
        (total, 0, []),
        (2 * total, 1, []),
    ]


def test_an_ignored_connection_counts_by_its_database(project):
    project.write_job("""
        import sqlite3
        db = sqlite3.connect("rates.db")

        @cm.cached(ignore=["db"])
        def rate():
            mark("rate")
            return db.execute("select * from t").fetchone()[0]

        show(rate())
    """)
    set_rate(project, 1)
    runs = [project.run(), project.run()]
    set_rate(project, 2)

    assert [(run.result, run.calls["rate"]) for run in (*runs, project.run())] == [(1, 1), (1, 0), (2, 1)]


def test_a_spawn_is_untracked_even_where_the_step_imports_multiprocessing(project):
    project.write_job("""
        from cachemgr_client.side_inputs.observer import Observer

        if __name__ == "__main__":
            with Observer() as observer:
                import multiprocessing
                process = multiprocessing.get_context("spawn").Process(target=int)
                process.start()
            process.join()
            show(observer.finish().untracked)
    """)

    assert "a child process (multiprocessing)" in project.run().result


def test_without_the_library_only_code_that_reaches_a_native_reader_is_untracked(tmp_path):
    project = Project(tmp_path / "project")
    package = Path(cachemgr_client.__file__).parent
    shutil.copytree(package, project.folder / package.name, ignore=shutil.ignore_patterns("*.so"))
    unseen = "a connection that was opened or attached out of sight"
    steps = {
        "etree.fromstring('<a/>')": "lxml",
        "parse(io.StringIO('<a/>'))": "lxml",
        "db.execute('select 1')": unseen,
        "sqlite3.connect('a.db').execute('attach 1 as b')": unseen,
        "os.system('true')": "true",
        "numpy.arange(3).sum()": None,
        "sqlite3.connect('a.db').execute('select 1')": None,
    }
    project.write_job(
        textwrap.dedent("""
        import io, sqlite3, numpy
        from lxml import etree
        from lxml.etree import parse
        from cachemgr_client.side_inputs.observer import Observer
        db = sqlite3.connect(":memory:")

        def untracked(step):
            with Observer(holders={step.__code__: False}) as observer:
                step()
            return next((what.split("(")[1].split(")")[0] for what in observer.finish().untracked), None)
        """)
        + f"show([untracked(step) for step in ({', '.join(f'lambda: {step}' for step in steps)})])"
    )

    assert project.run().result == list(steps.values())
