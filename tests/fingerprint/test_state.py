import json

import pytest

from cachemgr_client.fingerprint import fingerprint

CHANGES = {
    "seen": "seen = set()\ndef f(x): seen.add(x)",
    "count": "count = 0\ndef f(x):\n    global count\n    count += 1",
    "n": "def make(n):\n    def f(x):\n        nonlocal n\n        n += 1\n    return f\nf = make(0)",
    "memo": "def f(x, memo={}): memo[x] = 1",
    "f.calls": "def f(x): f.calls = 1",
    "K.total": "class K:\n    total = 0\n    def __call__(self, x): K.total += 1\nf = K()",
    "K.last": "class K:\n    def __call__(self, x): self.last = x\nf = K()",
    "k.a": "class K: __slots__ = ('a',)\nk = K()\ndef f(x): k.a = x",
    "nested": "nested = {'a': ([1],)}\ndef f(x): nested['a'][0][0] = 1.0",
    "tally": "tally = collections.Counter(a=1)\ndef f(x): tally['a'] += 1",
    "window": "window = collections.deque()\ndef f(x): window.append(x)",
    "draw": "draw = random.Random(1).random\ndef f(x): draw()",
    "table": "import numpy\ntable = numpy.zeros(9)\ndef f(x): table[4] = x",
    "buffer": "buffer = bytearray(2)\ndef f(x): buffer[0] = x",
}
HARMLESS = {
    "logger": "log = logging.getLogger('x')\ndef f(x): log.debug(re.sub('a', '', 'b'))",
    "memo": "@functools.lru_cache\ndef g(x): return x\ndef f(x): g(x)",
    "cached property": "class K: p = functools.cached_property(lambda s: [])\nk = K()\nf = lambda x: k.p",
    "path": "import pathlib\nP = pathlib.Path('a')\ndef f(x): return str(P), hash(P), P.parts",
    "equal value": "L = [1]\ndef f(x):\n    global L\n    L = list(L)",
    "ignored": "seen = set()\nf = op(lambda x: seen.add(x), ignore='seen')",
    "copied instance": "import copy\nclass K: pass\nk = K()\nk.a = 1\ndef f(x): copy.copy(k)",
    "flags": "class E(enum.Flag):\n    A = 1\n    B = 2\ndef f(x): return ~E.A, E.A | E.B",
    "dispatch": "@functools.singledispatch\ndef f(x): return random.random()",
    "cyclic library value": "D = collections.deque()\nD.append(D)\ndef f(x): return D",
}
OBSTACLES = {
    "db is a database connection": "db = sqlite3.connect(':memory:')\ndef f(x): return db",
    "out is an open file": "out = open(os.devnull)\nout.close()\ndef f(x): return out",
    "rows is a generator": "rows = (x for x in 'a')\ndef f(x): return rows",
    "ids is an iterator": "import itertools\nids = [itertools.count()]\ndef f(x): return ids",
    "K.db is a database": "class K:\n    def __call__(s): pass\nf = K()\nf.db = sqlite3.connect(':memory:')",
    "local is a _thread._local": "local = threading.local()\ndef f(x): return local",
    "f finds a module by name": "import importlib\ndef f(x): return importlib.import_module(x)",
    "g finds a module by name": "import pydoc\ndef g(x): return pydoc.locate(x)\nf = g",
    "deep is nested more than": "deep = ()\nfor _ in range(200_100): deep = (deep,)\ndef f(x): return deep",
}


@pytest.mark.parametrize("name", CHANGES)
def test_state_that_a_call_changes_is_named(project, name):
    function = project.load(CHANGES[name]).f
    taken = fingerprint(function)
    assert (taken.changed_state(), taken.outdated(), taken.stateless) == (None, False, False)

    function(1)

    assert (taken.changed_state(), taken.outdated()) == (name, True)


@pytest.mark.parametrize("case", HARMLESS)
def test_caches_and_ignored_names_are_not_state(project, case):
    function = project.load(HARMLESS[case]).f
    taken = fingerprint(function)

    function(1)

    assert (taken.obstacle, taken.changed_state(), taken.outdated()) == (None, None, False)


@pytest.mark.parametrize("message", OBSTACLES)
def test_an_obstacle_names_the_variable_and_the_way_out(project, message):
    taken = fingerprint(project.load(OBSTACLES[message]).f)

    assert taken.digest is None
    assert taken.obstacle.startswith(message)
    assert "cm.op(" in taken.obstacle


@pytest.mark.parametrize(
    "edit", ["def g(): return 2", "g.__code__ = (lambda: 2).__code__", "K.m = g", "len = g"]
)
def test_redefining_what_is_reached_outdates_a_fingerprint(project, edit):
    notebook = project.load("class K:\n    def m(s): pass\ndef g(): return 1\ndef f(): return g(), K, len")
    taken = fingerprint(notebook.f)

    exec(edit, vars(notebook))

    assert taken.outdated()
    assert fingerprint(notebook.f).digest != taken.digest


def test_classes_memos_and_declarations_are_collected(project):
    notebook = project.load("""
        class Row(typing.NamedTuple): a: int
        @functools.cache
        def load(): return Row(1)
        @op(files="a.txt")
        def g(): return load()
        @op(name="outer", version=1)
        def f(x): return g()
    """)

    taken = fingerprint(notebook.f)

    assert taken.classes["Row"] is notebook.Row
    assert taken.memos == (notebook.load,)
    assert taken.declared == (notebook.f.options, notebook.g.options)


@pytest.mark.parametrize(
    ("source", "keeps"),
    [
        ("held = {}\ndef f(x): return held", True),
        ("held = None\ndef f(x): return held", True),
        ("def f(x, held={}): return held", True),
        ("held = object()\ndef f(x): return held", False),
        ("def f(x, held=None): return held", False),
        ("def f(x, held): return held", False),
    ],
)
def test_only_an_ignored_name_that_can_be_filled_keeps_what_is_read(project, source, keeps):
    notebook = project.load(source)

    assert fingerprint(notebook.op(notebook.f, ignore="held")).holders == {notebook.f.__code__: keeps}


def test_a_function_of_constants_is_stateless(project):
    assert fingerprint(
        project.load("R = re.compile('a')\nT = (1, 2)\nf = lambda x: R.match(x) in T").f
    ).stateless


def test_parts_are_bounded_and_hold_no_value(project):
    chain = "".join(f"def g{n}(): return g{n + 1}()\n" for n in range(1500))

    taken = fingerprint(project.load(f"KEY = 'hunter2'\n{chain}def f(): return KEY, g0()").f)

    text = json.dumps(taken.parts)
    assert taken.digest and "KEY" in text and "hunter2" not in text and len(text) < 100_000


@pytest.mark.slow
def test_many_guesses_share_a_secrets_digest():
    def holding(secret):
        return fingerprint(lambda: secret).parts["value:secret"]

    assert len({holding(pin) for pin in range(1200)}) < 1200


def test_code_under_a_version_has_a_digest_of_its_own(project):
    source = "def g(x): return x + {}\n@op(name='f', version=1)\ndef f(x): return g(x)\nh = lambda: f({})"

    first, caller_edited, edited = (
        fingerprint(project.load(source.format(*numbers)).h) for numbers in ((1, 1), (1, 2), (2, 1))
    )

    assert first.digest == edited.digest
    assert first.unversioned == caller_edited.unversioned != edited.unversioned
    assert fingerprint(lambda: 1).unversioned is None


MODEL = """
class Model:
    def __init__(self): self.rows = []
    def fit(self, x): self.note(x)
    def note(self, x): self.rows.append(x)
    def predict(self, x): return len(self.rows)
    @functools.cached_property
    def size(self):
        self.sized = True
model = Model()
"""
PLAIN_TO_SEE = {
    **{name: CHANGES[name] for name in CHANGES.keys() - {"draw"}},
    "model.rows": MODEL + "def f(x): return model.fit(x)",
    "groups": "groups = collections.defaultdict(list)\ndef f(x): return groups[x]",
    "lists": "lists = {1: []}\ndef f(x): return [lists.get(x).append(y) for y in 'ab']",
    "spent": "spent = {'n': 0}\ndef g(a, b): spent[a] += b\ndef f(x): g('n', x)",
    "rng": "rng = random.Random(1)\ndef f(x): return rng.random()",
    "seen_ids": "seen_ids = functools.cache(lambda: set())\ndef f(x): seen_ids().add(x)",
}
ONLY_READS = [
    "import numpy as np\nA = np.zeros(2)\ndef f(x): return np.append(A, x), np.add(A, A), np.sort(A)",
    "T = {1: [2]}\ndef f(x):\n    out = list(T[x])\n    out.append(T.get(x))\n    out[0] = T[x][0]",
    "T = {1: 2}\ndef f(x):\n    x[T[1]] = T\n    x.a = T\n    x.update(T)\n    T.copy().update(x)",
    "def f(x):\n    n = 0\n    def g():\n        nonlocal n\n        n += 1\n    g()",
    "def f(x, extra=None):\n    extra = extra or []\n    extra.append(x)",
    "def f(x):\n    os.environ['A'] = x\n    os.remove(x)\n    sys.path.append(x)",
    MODEL + "def f(x): return model.predict(x), model.size",
    MODEL + "def f(x): return Model().fit(x)",
    MODEL + "f = op(lambda x: model.fit(x), ignore='rows')",
    *(source for case, source in HARMLESS.items() if case != "equal value"),
]


@pytest.mark.parametrize("name", sorted(PLAIN_TO_SEE))
def test_a_plain_change_is_named_before_the_call(project, name):
    assert fingerprint(project.load(PLAIN_TO_SEE[name]).f).may_change == name


@pytest.mark.parametrize("source", ONLY_READS)
def test_reading_is_not_taken_for_a_change(project, source):
    assert fingerprint(project.load(source).f).may_change is None
