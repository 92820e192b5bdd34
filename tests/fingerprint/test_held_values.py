"""Patched libraries, loaders and cached properties: what a step uses without naming it."""

import json

import pytest

from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.fingerprint.shipping import receive, ship
from cachemgr_client.fingerprint.walk import Walk

LIBRARY = {
    "site-packages/shapes/__init__.py": (
        "class Box:\n    def side(self): return 0\n    def area(self): return self.side()\n"
        "def unit(): return 0"
    ),
    "site-packages/shapes-1.dist-info/METADATA": "Name: shapes\nVersion: 1\n",
}
PATCHES = {
    "a new method": "shapes.Box.size = lambda self: {}\ndef f(box): return box.size()",
    "a property": "shapes.Box.size = property(lambda self: {})\ndef f(box): return box.size",
    "a method that it calls": "shapes.Box.side = lambda self: {}\nf = lambda box: shapes.Box().area()",
    "a function": "shapes.unit = lambda: {}\ndef f(box):\n    import shapes\n    return shapes.unit()",
}
SCALED = """
    class Scaler:
        def __init__(self, n): self.n = n
        @functools.cached_property
        def table(self): return [self.n]
        @functools.cached_property
        def seen(self): return set()
    scaler = Scaler(1)
    def f(): return scaler.table[0]
"""


@pytest.fixture
def patched(project):
    def load(source):
        return project.load(f"import shapes\n{source}", LIBRARY)

    yield load
    receive(ship(None))


@pytest.mark.parametrize("case", PATCHES)
def test_a_patch_counts_and_travels(patched, case):
    edited = fingerprint(patched(PATCHES[case].format(2)).f)
    function = patched(PATCHES[case].format(1)).f
    taken, shipment = fingerprint(function), ship(function)
    box = patched("").shapes.Box()

    assert taken.digest not in (edited.digest, None)
    assert receive(shipment)(box) == 1
    receive(ship(None))
    assert (box.area(), hasattr(box, "size")) == (0, False)


def test_a_patch_that_comes_later_outdates_a_fingerprint(patched):
    notebook = patched("f = lambda: shapes.Box().area()")
    taken = fingerprint(notebook.f)

    exec("shapes.Box.area = lambda self: 1", vars(notebook))

    assert taken.outdated()


def test_a_patch_that_the_step_cannot_meet_does_not_count(patched):
    source = "shapes.Box.size = lambda self: {}\ndef f(x): return re.escape(x)"

    assert fingerprint(patched(source.format(1)).f).digest == fingerprint(patched(source.format(2)).f).digest


def test_what_a_script_adds_to_a_loaders_result_is_in_the_answer(project):
    job = """
        import functools, json, sys
        import cachemgr_client as cm
        @functools.cache
        def stop_words(): return {"a"}
        @cm.cached
        def count():
            print("ran")
            return len(stop_words())
        first = count()
        words = stop_words()
        words.update(sys.argv[1])
        print(json.dumps([first, count()]))
    """
    project.write({"job.py": job})

    runs = [project.python("job.py", more).splitlines() for more in ("b", "bc", "bc")]

    assert [json.loads(lines[-1]) for lines in runs] == [[1, 2], [1, 3], [1, 3]]
    assert [lines.count("ran") for lines in runs] == [2, 1, 0]


def test_a_step_that_changes_a_loaders_result_changes_state(project):
    source = "@functools.cache\ndef seen(): return set()\ndef f(x):\n    known = seen()\n    known.add(x)"
    function = project.load(source).f
    taken = fingerprint(function)

    function(1)

    assert taken.changed_state() == "seen"


@pytest.mark.parametrize(
    ("loaded", "body"),
    [
        ("[1]", "part = load()[:1]\n    part.append(x)"),
        ("{'a': Text()}", "load()['a'].sort()"),
        ("{}", "load().copy().update(a=x)"),
        ("Text()", "load().width = 80"),
    ],
)
def test_a_step_that_leaves_nothing_in_a_loaders_result_is_cached(project, loaded, body):
    source = (
        f"class Text:\n    def sort(self): return Text()\n@functools.cache\ndef load(): return {loaded}\n"
    )
    function = project.load(f"{source}def f(x):\n    {body}").f
    taken = fingerprint(function)

    function(1)

    assert (taken.changed_state(), taken.outdated()) == (None, False)


def used(notebook):
    taken = fingerprint(notebook.f)
    notebook.f()
    assert taken.changed_state() is None
    return taken


def test_a_property_that_a_step_filled_makes_no_new_key(project):
    notebook = project.load(SCALED)

    assert used(notebook).digest == fingerprint(notebook.f).digest


def test_a_worker_fills_such_a_property_for_itself(project):
    notebook = project.load(SCALED)
    taken = used(notebook)

    received = receive(ship(notebook.f))

    assert fingerprint(received).digest == taken.digest
    assert received() == 1


@pytest.mark.parametrize("edit", ["scaler.table = [2]", "scaler.table[0] = 2", "scaler.n = 2"])
def test_a_filled_property_counts_once_it_or_its_owner_is_changed(project, edit):
    notebook = project.load(SCALED)
    taken = used(notebook)
    unfilled = fingerprint(project.load(SCALED.replace("(1)", "(2)")).f)

    exec(edit, vars(notebook))

    assert taken.outdated()
    assert fingerprint(notebook.f).digest not in (taken.digest, unfilled.digest)


def test_a_property_that_collects_is_state(project):
    notebook = project.load(SCALED)
    taken, argument = fingerprint(notebook.f), Walk.over(notebook.scaler, "scaler", watched=False)

    notebook.scaler.seen.add(1)

    assert (taken.changed_state(), argument.changed_by_call()) == ("scaler.seen", True)
