"""What a report, `cachemgr explain` and `cachemgr runs` say, and what they never say."""

import json

import pytest
import zstandard

JOB = """
    import rules
    MIN_SIZE = 6
    def parse(line): return rules.normalise(line)
    def is_long(line): return len(line) > MIN_SIZE
    lines = cm.read_text("in").map(parse).filter(is_long)
    show(lines.count_by_value().top(1, key=lambda pair: pair[1]).collect())
"""


@pytest.fixture
def project(project):
    project.write("rules.py", "def normalise(line): return line.lower()")
    project.write_job(JOB)
    return project


def test_explain_and_runs_give_each_past_run_its_reasons(project):
    first = project.run().report
    project.edit("rules.py", "lower", "upper")
    project.edit("job.py", "MIN_SIZE = 6", "MIN_SIZE = 5")
    project.append("in/a.txt", "the cat\n")
    second = project.run()

    latest = project.cachemgr("explain").stdout
    earlier = json.loads(project.cachemgr("explain", first.id[:8], "--json").stdout)
    listed = project.cachemgr("runs").stdout.splitlines()

    assert second.result == [("THE CAT", 3)]
    assert [(reason["operation"], reason["detail"]) for reason in second.report.reasons] == [
        ("parse", "parse -> normalise (rules.py)"),
        ("is_long", "MIN_SIZE"),
        ("read_text", "in/a.txt grew by 8 B"),
    ]
    assert all(reason in latest for reason in second.reasons) and "7 computed" in latest
    assert vars(first).items() <= earlier.items()
    assert [line.split()[0] for line in listed[-2:]] == [second.report.id[:8], first.id[:8]]


def test_explain_says_when_there_is_no_such_run(project):
    assert "no runs are recorded" in project.cachemgr("explain", status=1).stderr
    project.run()
    assert "no run is called 'zz'" in project.cachemgr("explain", "zz", status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (".filter(", ".map(str.strip).filter(", "code-changed: the step strip was added"),
        (".filter(is_long)", "", "code-changed: the step is_long was removed"),
        ("top(1", "top(2", "value-changed: n of top: 1 -> 2"),
        ("pair[1]", "-pair[1]", "code-changed: <lambda> (job.py)"),
    ],
)
def test_a_changed_step_is_named(project, old, new, reason):
    project.run()
    project.edit("job.py", old, new)

    assert project.run().reasons == [reason]


def test_a_printed_report_says_whose_lambda_changed(project):
    project.run()
    project.edit("job.py", "pair[1]", "-pair[1]")
    project.run()

    assert "code-changed: top's <lambda> (job.py)" in project.cachemgr("explain").stdout


def test_a_change_is_still_named_after_a_run_that_failed(project):
    project.run()
    project.edit("rules.py", "line.lower()", "line.oops()")
    project.run(status=1)
    project.edit("rules.py", "oops", "title")

    assert project.run().reasons == ["code-changed: parse -> normalise (rules.py)"]


def test_items_that_were_pruned_or_removed_are_named(project):
    project.run()
    project.cachemgr("prune", "--max-size", "1")

    assert {reason["kind"] for reason in project.run().report.reasons} == {"evicted"}


def test_a_secret_appears_in_no_file_of_the_cache_and_no_explanation(anywhere, cache_dir):
    anywhere.write_job("""
        import functools, sqlite3
        GLOBAL = "SECRET-global-1"
        HEADERS = {"SECRET-key-1": ["SECRET-value-1"]}
        class Client:
            def __init__(self, token): self.token = token
        client = Client("SECRET-attribute-1")
        def make(closed):
            @cm.op(env="API_KEY")
            def f(line, given, default="SECRET-default-1"):
                used = [GLOBAL, HEADERS, client, closed, "SECRET-literal-1", os.environ["API_KEY"]]
                return line * 100 * (len(used) + len(open("key.txt").read()))
            return functools.partial(f, given="SECRET-partial-1")
        show(cm.read_text("in").map(make("SECRET-closure-1")).collect())
    """)
    anywhere.write("key.txt", "SECRET-file-1")
    runs = [anywhere.run(env={"API_KEY": "SECRET-env-1"})]
    anywhere.place = "driver"
    runs.append(anywhere.run(env={"API_KEY": "SECRET-env-2"}))
    anywhere.edit("job.py", "global-1", "global-2")
    runs.append(anywhere.run(env={"API_KEY": "SECRET-env-2"}))
    assert [run.reasons for run in runs[1:]] == [["side-input-changed: API_KEY"], ["value-changed: GLOBAL"]]
    runs += [anywhere.cachemgr(command, "--json") for command in ("explain", "runs", "ls")]

    files = [path.read_bytes() for path in cache_dir.rglob("*") if path.is_file()]
    frames = [data[data.index(zstandard.FRAME_HEADER) :] for data in files if zstandard.FRAME_HEADER in data]
    inflated = [zstandard.ZstdDecompressor().decompressobj().decompress(frame) for frame in frames]

    assert inflated and any(b"GLOBAL" in data for data in files + inflated)
    assert not [data for data in files + inflated if b"SECRET" in data]
    assert not [run for run in runs if "SECRET" in run.stdout + run.stderr]
