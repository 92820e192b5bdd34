"""A result that rests on something untracked is stored, and reused only once its step says so."""

import pytest

JOB = """
    import datetime, random, socket, time, uuid
    def first(line):
        mark("first")
        return line
    def stamp(line):
        mark("stamp")
        return len(line), str({use})
    step = stamp
    show({action})
"""
DATASET = "cm.read_text('in').map(first).map(step).collect()"
CALL = "cm.cached(step)('a')"
DAY = 24 * 3600
actions = pytest.mark.parametrize(("action", "calls"), [(DATASET, 6), (CALL, 1)], ids=["dataset", "call"])


def write(project, action, use="datetime.datetime.now()"):
    project.write_job(JOB.format(use=use, action=action))


def declare(project, options):
    project.edit("job.py", "step = stamp", f"step = cm.op(stamp, {options})")


def kinds(run):
    return [reason["kind"] for reason in run.report.reasons]


@actions
@pytest.mark.parametrize(
    ("use", "call"),
    [
        ("datetime.datetime.now()", "datetime.now"),
        ("uuid.uuid4()", "uuid.uuid4"),
        ("random.random()", "random"),
        ("random.Random({}.get(line)).random()", "random.Random"),
        ("socket.getaddrinfo('127.0.0.1', 1)", "a network call"),
    ],
)
def test_an_undeclared_step_runs_every_time_with_one_warning(project, action, calls, use, call):
    write(project, action, use)
    cold, warm = project.run(), project.run()

    assert (warm.calls, kinds(warm)) == ({"stamp": calls}, ["undeclared"])
    for run in cold, warm:
        (warning,) = run.warnings
        assert call in warning and "ttl=" in warning and "keep=True" in warning


@actions
def test_strict_raises(project, action, calls):
    write(project, action)

    error = project.run(strict=1, status=1).stderr.splitlines()[-1]

    assert "CacheError" in error and "datetime.now" in error


@actions
@pytest.mark.parametrize("options", ["keep=True", "ttl='7d'"])
def test_declaring_adopts_what_is_held_even_on_a_later_day(project, action, calls, options):
    write(project, action, "(uuid.uuid4(), datetime.date.today())")
    held = project.run()
    declare(project, options)

    adopted = project.run(strict=1, later=2 * DAY)

    assert (adopted.result, adopted.calls, adopted.warnings) == (held.result, {}, [])


@actions
def test_a_ttl_adopts_by_the_items_age(project, action, calls):
    write(project, action)
    project.run()
    declare(project, "ttl='1h'")

    run = project.run(later=3700)

    assert (run.calls, kinds(run)) == ({"stamp": calls}, ["expired"])


@actions
@pytest.mark.parametrize("use", ["time.time()", "datetime.date.today()"])
def test_without_its_declaration_a_result_is_not_trusted_again(project, action, calls, use):
    write(project, action, use)
    declare(project, "keep=True")
    project.run()
    write(project, action, use)

    assert project.run(later=DAY).calls == {"stamp": calls}


@actions
def test_the_date_is_a_side_input(project, action, calls):
    write(project, action, "datetime.date.today()")
    today, tomorrow = project.run(), project.run(later=DAY)

    again = project.run(later=DAY)

    assert tomorrow.result != today.result and tomorrow.calls == {"stamp": calls}
    assert tomorrow.reasons == ["side-input-changed: the date"]
    assert (again.result, again.calls, today.warnings) == (tomorrow.result, {}, [])


@actions
@pytest.mark.parametrize("options", ["keep=True", "ttl='7d'", "name='stamp', version=1"])
def test_the_date_does_not_make_a_declared_step_pay_again(project, action, calls, options):
    write(project, action, "datetime.date.today()")
    declare(project, options)
    today, tomorrow = project.run(), project.run(later=DAY)

    assert (tomorrow.result, tomorrow.calls, tomorrow.warnings) == (today.result, {}, [])


@actions
@pytest.mark.parametrize("use", ["print(time.time())", "time.sleep(random.random() / 1000)"])
def test_a_time_that_is_only_shown_and_jitter_hold_nothing(project, action, calls, use):
    write(project, action, use)
    cold, warm = project.run(strict=1), project.run(strict=1)

    assert (warm.result, warm.calls, cold.warnings) == (cold.result, {}, [])


@pytest.mark.parametrize(("inner", "calls"), [("", {"outer": 1, "inner": 1}), ("keep=True", {})])
def test_what_a_nested_call_finds_as_it_runs_holds_its_caller_unless_it_is_declared(project, inner, calls):
    project.write_job(f"""
        import random
        @cm.cached({inner})
        def inner(seed):
            mark("inner")
            return random.Random(seed).random(), random.random()
        @cm.cached
        def outer():
            mark("outer")
            return inner(None)
        show(outer())
    """)
    project.run()

    assert project.run().calls == calls


@pytest.mark.parametrize("given", ["stamp", "Clock()"])
def test_code_that_a_call_is_given_counts(project, given):
    project.write_job(f"""
        import time
        def stamp():
            return time.time()
        class Clock:
            def __call__(self):
                return time.time()
        show(cm.cached(lambda read: read())({given}))
    """)

    assert project.run().result != project.run().result


def test_what_a_loader_drew_holds_every_call_that_uses_it(project):
    project.write_job("""
        import functools, random
        @functools.cache
        def salt(seed):
            return random.Random(seed).random()
        @cm.cached
        def salted(n, seed=None):
            return n + salt(seed)
        show([salted(n) - n for n in (0, 1)])
    """)
    project.run()

    first, second = project.run().result

    assert first == pytest.approx(second)


def test_the_hash_of_text_counts_by_its_seed(project):
    project.write_job("show(cm.cached(lambda text: mark('hash') or hash(text) % 1000003)('a'))")

    def run(seed):
        return super(type(project), project).run(env={"PYTHONHASHSEED": seed})

    fixed, other, again, unfixed = run("1"), run("2"), run("1"), run("random")

    assert (other.calls, again.calls, again.result) == ({"hash": 1}, {}, fixed.result)
    assert unfixed.calls == {"hash": 1} and "hash()" in unfixed.warnings[0]
