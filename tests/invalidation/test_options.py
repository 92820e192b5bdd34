"""Each option of `cm.op`, and `strict`."""

import pytest

import cachemgr_client as cm

JOB = """
    import functools
    def first(line):
        mark("first")
        return line
    def size(line):
        mark("size")
        return len(line)
    def add(a, b): return a + b
    {setup}
    show(cm.read_text("in").map(first).map({step}).reduce(add))
"""
TOTAL = 38


def write(project, step, setup=""):
    project.write_job(JOB.format(step=step, setup=setup))


def test_name_is_used_in_reports(project):
    write(project, "cm.op(size, name='corpus.size')")
    project.run()
    project.edit("job.py", "len(line)", "len(line) + 0")

    report = project.run().report

    assert "corpus.size" in report.job
    assert [reason["operation"] for reason in report.reasons] == ["corpus.size"]


def test_version_stands_in_for_the_code(project):
    write(project, "cm.op(size, name='size', version='1')")
    project.run()
    project.edit("job.py", "len(line)", "len(line) + 1")
    edited = project.run()
    project.edit("job.py", "version='1'", "version='2'")

    raised = project.run()

    assert (edited.result, edited.calls) == (TOTAL, {})
    assert (raised.result, raised.calls) == (TOTAL + 6, {"size": 6})
    assert raised.reasons == ["code-changed: the version of size"]


@pytest.mark.parametrize("declared", ["lists/a.txt", "lists", "lists/*.txt"])
def test_a_declared_file_counts_though_nothing_is_seen_to_read_it(project, declared):
    project.write("lists/a.txt", "old")
    write(project, f"cm.op(size, files=[{declared!r}])")
    project.run()
    project.write("lists/a.txt", "new")
    changed = project.run()
    project.write("lists/a.txt", "old")

    assert (changed.result, changed.calls) == (TOTAL, {"size": 6})
    assert changed.reasons == [f"side-input-changed: {declared}"]
    assert project.run().calls == {}


def test_a_callees_declared_variable_counts(project):
    write(project, "lambda line: sized(line)", "sized = cm.op(size, env='MODE')")
    project.run()

    run = project.run(env={"MODE": ""})

    assert (run.result, run.calls, run.reasons) == (TOTAL, {"size": 6}, ["side-input-changed: MODE"])


def test_a_missing_declared_file_stops_the_job_before_any_work(project):
    write(project, "cm.op(size, files='stop.txt')")

    run = project.run(status=1)

    assert "InputError: size: stop.txt does not exist" in run.stderr and run.calls == {}


def test_a_ttl_passes_for_all_that_was_built_from_the_step_however_recently(project):
    write(project, "cm.op(size, ttl='1h')")
    project.run()
    project.edit("job.py", "a + b", "b + a")
    later = project.run(later=3000)

    expired = project.run(later=3700)

    assert (later.result, later.calls) == (TOTAL, {})
    assert (expired.result, expired.calls) == (TOTAL, {"size": 6})
    assert [reason["kind"] for reason in expired.report.reasons] == ["expired"]


def test_a_ttl_added_later_applies_to_what_is_stored(project):
    write(project, "size")
    project.run()
    write(project, "cm.op(size, ttl=60)")

    run = project.run(later=100)

    assert (run.calls, [reason["kind"] for reason in run.report.reasons]) == ({"size": 6}, ["expired"])


@pytest.mark.parametrize(
    ("policy", "step", "calls"),
    [
        ("auto", "cm.op(size, store=True)", 0),
        ("auto", "functools.partial(cm.op(size, store=True))", 0),
        ("auto", "cm.op(cm.op(size, keep=True), name='outer')", 0),
        ("auto", "type('K', (), {'m': cm.op(lambda self, line: size(line), keep=True)})().m", 0),
        ("always", "cm.op(size, store=False)", 6),
        ("always", "functools.partial(cm.op(size, store=False))", 6),
    ],
)
def test_store_overrides_the_policy(project, policy, step, calls):
    write(project, step)
    project.run(policy=policy)
    project.edit("job.py", "a + b", "b + a")

    run = project.run(policy=policy)

    assert (run.result, run.calls["size"]) == (TOTAL, calls)


@pytest.mark.parametrize("step", ["paid", "lambda line: paid(line)"])
def test_what_is_kept_outlasts_pruning(project, step):
    write(project, step, "paid = cm.op(size, keep=True)")
    project.run(policy="auto")
    project.cachemgr("prune", "--max-size", "1")

    run = project.run(policy="auto")

    assert (run.result, run.calls["size"]) == (TOTAL, 0)


def test_strict_stops_when_a_kept_result_cannot_be_stored(project):
    write(project, "cm.op(lambda line: [lambda: 1], keep=True)")

    assert "cannot be stored" in project.run(strict=1, status=1).stderr.splitlines()[-1]


def test_a_volatile_step_and_what_follows_always_run(project):
    write(project, "cm.op(size, volatile=True)")
    project.run()

    run = project.run(strict=1)

    assert (run.result, run.calls, run.warnings) == (TOTAL, {"size": 6}, [])
    assert run.reasons == ["uncacheable: size is volatile, so it and what follows always run"]


def test_check_stops_even_a_job_that_would_hit(project):
    write(project, "cm.op(size, check=lambda: os.environ['KEY'])")
    project.run(env={"KEY": "1"})

    run = project.run(status=1)

    assert "its check raised KeyError: 'KEY'" in run.stderr and run.calls == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 1}, "version needs a name"),
        ({"tll": 1}, "unknown option 'tll'"),
        ({"ttl": "soon"}, "ttl"),
        ({"keep": "yes"}, "keep must be True or False"),
        ({"files": 3}, "files must be a name"),
        ({"check": True}, "check must be a function"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.op(**options)


def test_a_declared_function_stays_callable():
    @cm.op(name="double")
    def double(x):
        """Twice."""
        return 2 * x

    assert (double(4), double.__name__, double.__doc__) == (8, "double", "Twice.")
