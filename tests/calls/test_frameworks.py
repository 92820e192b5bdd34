"""A second run in a new process calls no user function, and a run with one more step calls only that."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from cachemgr.embedded import open_embedded
from marks import count_marks

STEPS = """
    import sys
    from collections import Counter

    LINES = ["a b a", "c a", "b b", "d"]

    def tokenize(lines):
        mark("tokenize")
        return (word for line in lines for word in line.split())

    def count(words):
        mark("count")
        return Counter(words).items()

    def select(pairs):
        mark("select")
        return [pair for pair in pairs if pair[1] > 1]

    def merge(pairs):
        mark("merge")
        total = Counter()
        for word, number in pairs:
            total[word] += number
        return sorted(total.items())

    if __name__ == "__main__":
        cm.configure(policy="always")
        mapper, reducer, longer = cm.wrap(tokenize, count), cm.wrap(merge), cm.wrap(tokenize, count, select)
"""
FRAMEWORKS = {
    "futures": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(2) as pool:
            def run(worker):
                mapped = pool.map(worker, [LINES[:2], LINES[2:]])
                return [pair for part in mapped for pair in part]
            total = pool.submit(reducer, run(mapper)).result()
            if sys.argv[1:]:
                total = total, run(longer)
        show(total)
""",
    "dask.bag": """
        import dask.bag
        bag = dask.bag.from_sequence(LINES, npartitions=2)
        total = bag.map_partitions(mapper).repartition(1).map_partitions(reducer).compute(num_workers=2)
        if sys.argv[1:]:
            total = total, bag.map_partitions(longer).compute(num_workers=2)
        show(total)
""",
    "pyspark": """
        from pyspark import SparkConf, SparkContext
        conf = SparkConf().setMaster("local[2]").setAppName("test").set("spark.ui.enabled", "false")
        conf.set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
        with SparkContext(conf=conf) as spark:
            rdd = spark.parallelize(LINES, 2)
            total = rdd.mapPartitions(mapper).coalesce(1).mapPartitions(reducer).collect()
            if sys.argv[1:]:
                total = total, rdd.mapPartitions(longer).collect()
        show(total)
""",
}
TOTAL = [("a", 3), ("b", 3), ("c", 1), ("d", 1)]
COLD_CALLS = {"tokenize": 2, "count": 2, "merge": 1}
WARM = (TOTAL, [("a", 3), ("b", 2)])


@pytest.mark.parametrize("framework", ["futures", "dask.bag"])
def test_mappers_and_reducers_hit_in_a_new_process(project, framework):
    project.write_job(STEPS + FRAMEWORKS[framework])

    cold, warm = project.run(), project.run("job.py", "longer")

    assert (cold.result, cold.calls) == (TOTAL, COLD_CALLS)
    assert (warm.result, warm.calls) == (WARM, {"select": 2})


@pytest.fixture
def jvm(tmp_path, monkeypatch):
    """One JVM for several Spark programs, each with its own driver and workers. Gives the workers' marks."""
    from pyspark.java_gateway import launch_gateway

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    with open("jvm.log", "w") as log, open("jvm.log") as marks:
        gateway = launch_gateway(popen_kwargs={"stderr": log})
        monkeypatch.setenv("PYSPARK_GATEWAY_PORT", str(gateway.gateway_parameters.port))
        monkeypatch.setenv("PYSPARK_GATEWAY_SECRET", gateway.gateway_parameters.auth_token)
        yield lambda: count_marks(marks.read())
        gateway.close()
        gateway.proc.stdin.close()  # its signal to exit
        gateway.proc.wait(60)


@pytest.mark.slow
def test_under_pyspark(project, jvm):
    project.write_job(STEPS + FRAMEWORKS["pyspark"])

    assert (project.run().result, jvm()) == (TOTAL, COLD_CALLS)
    assert (project.run("job.py", "longer").result, jvm()) == (WARM, {"select": 2})

    project.write("a.txt", "the cat\nThe end\n")
    example = project.run(
        Path(__file__).parents[2] / "examples" / "with_pyspark.py", project.folder / "a.txt"
    )
    assert sorted(example.stdout.splitlines()) == ["1 cat", "1 end", "2 the"]


@pytest.mark.parametrize("start", ["fork", "spawn", "loky"])
def test_processes_share_a_cached_function_and_its_classes(project, start, cache_dir):
    project.write_job(f"""
        import dataclasses, multiprocessing, time
        from concurrent.futures import ProcessPoolExecutor

        @dataclasses.dataclass
        class Box:
            size: int

        @cm.cached
        def grow(box):
            assert isinstance(box, Box)
            mark(box.size)
            time.sleep(0.1)
            return Box(box.size + 1)

        if __name__ == "__main__":
            cm.configure(dir="chosen")
            grow(Box(0))
            if {start!r} == "loky":
                import loky
                pool = loky.ProcessPoolExecutor(2)
            else:
                pool = ProcessPoolExecutor(2, multiprocessing.get_context({start!r}))
            with pool:
                grown = list(pool.map(grow, map(Box, [1, 1, 0, 2, 2])))
            show([box.size for box in grown if type(box) is Box])
    """)

    run = project.run()

    assert (run.result, run.calls) == ([2, 2, 1, 3, 3], Counter("012"))
    assert not cache_dir.exists()
    history = open_embedded(str(project.folder / "chosen"), 10**9).runs()
    assert sum(each.splits_exact for each in history) == sum(each.splits_computed for each in history) == 3
