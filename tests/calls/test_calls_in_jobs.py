"""`cached` inside an operation of a `Dataset`."""

import time
from collections import Counter
from pathlib import Path

import pytest

import cachemgr_client as cm
from marks import mark

pytestmark = pytest.mark.filterwarnings("error::cachemgr.errors.CacheWarning")
FAULTS = []
SUFFIX = "!"


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHEMGR_WORKERS", "1")
    Path("words.txt").write_text("a\nb\n")
    return cm.read_text("words.txt")


@cm.cached
def shout(word):
    mark(word)
    return Path("prefix").read_text() + word + SUFFIX


@cm.cached(ignore="FAULTS")
def flaky(word):
    mark(word)
    if word in FAULTS:
        FAULTS.remove(word)
        raise ConnectionError(word)
    return word + SUFFIX


def test_the_operation_depends_on_all_that_an_inner_hit_does(words, calls, monkeypatch):
    Path("prefix").write_text("1")
    assert [shout("a"), shout("b"), calls()] == ["1a!", "1b!", {"a": 1, "b": 1}]
    job = words.map(lambda word: mark("map") or shout(word))

    assert job.collect() == job.collect() == ["1a!", "1b!"]
    assert calls() == {"map": 2}
    Path("prefix").write_text("2")
    assert job.collect() == ["2a!", "2b!"]
    monkeypatch.setitem(globals(), "SUFFIX", "?")
    assert job.collect() == words.map(shout).collect() == ["2a?", "2b?"]
    assert calls() == {"map": 4, "a": 2, "b": 2}


def test_the_operation_depends_on_a_path_that_an_inner_call_is_given(words):
    def size(path):
        return len(path.read_text())

    measure, worker = cm.cached(size), cm.wrap(list)
    for name in ("a", "b", "a.txt", "b.txt"):
        Path(name).write_text("x")
        assert (measure(Path(name)), worker(Path(name))) == (1, ["x"])
    job = words.map(lambda word: (measure(Path(word)), worker(Path(f"{word}.txt"))))

    assert job.collect() == [(1, ["x"])] * 2
    Path("a").write_text("xx")
    assert job.collect() == [(2, ["x"]), (1, ["x"])]
    Path("b.txt").write_text("y")
    assert job.collect() == [(2, ["x"]), (1, ["y"])]


def test_the_operation_expires_with_an_inner_hit(words, calls):
    brief = cm.cached(lambda word: mark(word) or word, ttl=1)
    brief("a")
    made = time.time()
    time.sleep(0.3)
    job = words.map(lambda word: brief(word))
    assert job.collect() == ["a", "b"]

    time.sleep(max(0, made + 1.01 - time.time()))
    assert job.collect() == ["a", "b"]
    assert calls()["a"] >= 2


def test_a_split_in_which_a_call_raised_is_not_stored_though_the_mapper_caught_it(words, calls):
    def careful(word):
        try:
            return flaky(word)
        except ConnectionError:
            return None

    FAULTS[:] = ["b"]
    job = words.map(careful).distinct()

    assert job.collect() == ["a!", None]
    assert "a call of flaky raised" in str(cm.last_report())
    assert job.collect() == job.collect() == ["a!", "b!"]
    assert (calls(), cm.last_report().splits_exact) == ({"a": 1, "b": 2}, 1)


def test_a_paid_call_succeeds_once_for_each_distinct_row(project):
    project.write_job("""
        import sys, threading, time

        OUTAGE = set(sys.argv[1:])

        @cm.cached(keep=True, ignore=["OUTAGE"])
        def translate(text):
            time.sleep(0.03)
            if text in OUTAGE:
                raise ConnectionError(text)
            mark(text)
            mark(f"process {os.getpid()}")
            return text.upper()

        if "t20" in OUTAGE:  # with a second thread, the workers are spawned and not forked
            threading.Thread(target=time.sleep, args=(200,), daemon=True).start()
        rows = cm.read_csv("rows.csv", split_size=40)
        show(rows.map(lambda row: time.sleep(0.02) or translate(row["text"])).collect())
    """)
    texts = [f"t{number // 2 % 25}" for number in range(70)]
    rows = [f"{number},{text}\n" for number, text in enumerate(texts)]

    project.write("rows.csv", "id,text\n" + "".join(rows[:44]))
    runs = [project.run("job.py", "t3", "t15", status=1, workers=2)]
    runs.append(project.run("job.py", "t20", status=1, workers=2))
    project.append("rows.csv", "".join(rows[44:]))
    runs.append(project.run(workers=2))

    assert all("ConnectionError" in run.stderr for run in runs[:2])
    assert runs[-1].result == [text.upper() for text in texts]
    marks = sum((run.calls for run in runs), Counter())
    assert {name: count for name, count in marks.items() if name[0] == "t"} == dict.fromkeys(texts, 1)
    assert max(sum(name.startswith("process") for name in run.calls) for run in runs) >= 2


def test_a_call_in_an_operations_thread_follows_the_jobs_settings_on_spawned_workers(project, cache_dir):
    project.write("text.txt", "".join(f"{n}\n" for n in range(8)))
    project.write_job("""
        import threading, time
        from concurrent.futures import ThreadPoolExecutor

        @cm.cached
        def process(line):
            time.sleep(0.3)
            return os.getpid()

        def in_threads(lines):
            with ThreadPoolExecutor(2) as pool:
                return list(pool.map(process, lines))

        threading.Thread(target=threading.Event().wait, daemon=True).start()  # so that nothing is forked
        cm.configure(dir="chosen", workers=2)
        files = cm.read_text(["text.txt"], split_size=2)
        show(set(files.map_batches(in_threads)) != {os.getpid()})
    """)

    assert project.run().result is True
    assert not cache_dir.exists()
