import json

import cachemgr_estimator as est

JOB = """
    def parse(line):
        mark("parse")
        print("chatter")
        return line[0], float(line[1:])

    pairs = cm.read_text("in.txt").map(parse)
    sums = pairs.reduce_by_key(lambda a, b: a + b)
    means = pairs.reduce_by_key(lambda a, b: (a + b) / 2)
    broken = cm.read_text(["in.txt", "gone.txt"]).map(parse).filter(lambda: True)
"""


def check(project, *arguments, status=0):
    project.write("in.txt", "a1\na2\nb0.1\na8\n")
    project.write_job(JOB)
    return project.cachemgr("check", *arguments, status=status)


def test_a_sound_job_passes_uncalled_and_its_net_reads_back(project, cache_dir):
    run = check(project, "job.py:sums", "--json", "--pnml", "job.pnml")

    report, graph = json.loads(run.stdout), est.analyze_net(project.folder / "job.pnml")
    assert (report["ok"], report["faults"], report["files"], report["input_bytes"]) == (True, [], 1, 14)
    assert (report["net"]["states"], report["net"]["edges"]) == (graph.states, graph.edges)
    assert "A1 compute: read_text, parse, reduce_by_key" in graph.net.transitions
    assert not run.calls
    assert not cache_dir.exists()


def test_faults_come_together_and_keep_the_sample_from_running(project):
    run = check(project, "job.py:broken", "--sample", "--output", "job.py/out.jsonl", status=1)

    for fault in ("3 faults", "gone.txt: no such file", "is not a directory", "its parameters are ()"):
        assert fault in run.stdout
    assert not run.calls


def test_a_sample_shows_the_records_behind_a_fault(project):
    report = json.loads(check(project, "job.py:means", "--sample", "--json", status=1).stdout)

    assert report["faults"] == [
        "reduce_by_key: the reducer is not associative: with a, b, c = 1.0, 2.0, 8.0, "
        "f(f(a, b), c) gave 4.75, but f(a, f(b, c)) gave 3.0"
    ]
    assert report["sample"][0] == {"operation": "parse", "records": 4}


def test_a_net_that_cannot_be_written(project):
    run = check(project, "job.py:sums", "--pnml", "nowhere/job.pnml", status=1)
    assert run.stderr == "cachemgr: nowhere/job.pnml cannot be written: No such file or directory.\n"
