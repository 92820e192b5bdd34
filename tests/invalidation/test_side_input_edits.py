"""What a mapper reads without declaring it counts for every split, however it is read."""

import pytest

from edits import Edit

STOP = {"stop.txt": "«the|cat»"}
CHANGED = "side-input-changed: stop.txt"
LIBRARY = {
    "site-packages/corpus.py": """
        _loaded = {}
        def words(name):
            if name not in _loaded:
                _loaded[name] = open(name).read()
            return _loaded[name]
    """,
    "site-packages/corpus-1.dist-info/METADATA": "Name: corpus\nVersion: 1\n",
    "site-packages/corpus-1.dist-info/top_level.txt": "corpus",
}


def reading(code):
    return Edit(code, CHANGED, STOP)


def variable(code, values="«a|b»"):
    return Edit(code, "side-input-changed: MODE", env={"MODE": values})


EDITS = {
    "open": reading("def f(x):\n    with open('stop.txt') as file: return file.read()"),
    "path": reading("from pathlib import Path\nSTOP = Path('stop.txt')\ndef f(x): return STOP.read_text()"),
    "memo": reading("@functools.lru_cache\ndef stop(): return open('stop.txt').read()\nf = lambda x: stop()"),
    "memo filled before the job": reading(
        "@functools.cache\ndef stop(): return open('stop.txt').read()\nstop()\nf = lambda x: stop()"
    ),
    "cached property": reading("""
        class Rules:
            @functools.cached_property
            def stop(self): return open("stop.txt").read()
        rules = Rules()
        def f(x): return rules.stop
    """),
    "ignored memo": reading("""
        loaded = {}
        @cm.op(ignore=["loaded"])
        def f(x):
            if not loaded:
                loaded["stop"] = open("stop.txt").read()
            return loaded["stop"]
    """),
    "ignored lazy attribute": reading("""
        class Rules:
            _stop = None
            @cm.op(ignore=["_stop"])
            def stop(self, x):
                self._stop = self._stop or open("stop.txt").read()
                return self._stop
        f = Rules().stop
    """),
    "linecache": reading("import linecache\ndef f(x): return linecache.getline('stop.txt', 1)"),
    "a library's own memo": Edit(
        "sys.path.append('site-packages')\nimport corpus\ndef f(x): return corpus.words('stop.txt')",
        CHANGED,
        STOP | LIBRARY,
    ),
    "threads": reading("""
        from concurrent.futures import ThreadPoolExecutor
        def f(x):
            with ThreadPoolExecutor(2) as pool:
                return pool.submit(lambda: open("stop.txt").read()).result()
    """),
    "under a version": reading("@cm.op(name='n', version=1)\ndef f(x): return open('stop.txt').read()"),
    "numpy": Edit(
        "import numpy as np\ndef f(x): return float(np.loadtxt('stop.txt'))", CHANGED, {"stop.txt": "«1|2»"}
    ),
    "exec": Edit("def f(x): return eval(open('stop.txt').read(), {})", CHANGED, {"stop.txt": "«1|2»"}),
    "class of a pickled model": Edit(
        """
        import pickle
        @functools.cache
        def model(): return pickle.loads(b"cmodels\\nModel\\n)R.")
        def f(x): return model().predict(x)
        """,
        "side-input-changed: helpers.py",
        {
            "models.py": "from helpers import scale\nclass Model:\n    def predict(self, x): return scale(x)",
            "helpers.py": "def scale(x): return x * «1|2»",
        },
    ),
    "module on a path added at run time": Edit(
        "def f(x):\n    sys.path.append('lib')\n    import late\n    return late.K",
        "side-input-changed: lib/late.py",
        {"lib/late.py": "K = «1|2»"},
    ),
    "file that a late module reads": Edit(
        "def f(x):\n    sys.path.append('lib')\n    import late\n    return late.K",
        CHANGED,
        STOP | {"lib/late.py": "K = open('stop.txt').read()"},
    ),
    "exists": Edit("def f(x): return os.path.exists('stop.txt')", CHANGED, {"stop.txt": "«|a»"}),
    "missing": Edit(
        "def f(x):\n    try: return open('stop.txt').read()\n    except OSError: return None",
        CHANGED,
        {"stop.txt": "«|a»"},
    ),
    "size": Edit("def f(x): return os.path.getsize('stop.txt')", CHANGED, {"stop.txt": "«a|bb»"}),
    "glob": Edit(
        "import glob\ndef f(x): return sorted(glob.glob('lists/*.txt'))",
        "side-input-changed: lists",
        {"lists/a.txt": "a", "lists/b.txt": "«|b»"},
    ),
    "environ": variable("def f(x): return os.environ['MODE']"),
    "getenv of a new variable": variable("from os import getenv\ndef f(x): return getenv('MODE')", "«|a»"),
    "variable in a memo": variable("mode = functools.cache(lambda: os.getenv('MODE'))\nf = lambda x: mode()"),
    "expandvars": variable("def f(x): return os.path.expandvars('$MODE')"),
}


@pytest.mark.parametrize("case", EDITS)
@pytest.mark.slow(after=8)
def test_a_changed_side_input_recomputes_every_split_and_is_named(project, case):
    EDITS[case].check_recomputes(project)


@pytest.mark.parametrize(
    ("steps", "one", "two"),
    [
        ("map(lambda line: scale()).reduce(max)", 1, 2),
        ("map(len).distinct().map(lambda size: 1).reduce(lambda a, b: scale())", 1, 2),
        ("map(len).sort_by(lambda size: size * (3 - 2 * scale())).take(1)", [5], [7]),
        ("map(len).top(1, key=lambda size: size * (3 - 2 * scale())).collect()", [7], [5]),
        ("map(len).distinct(key=lambda size: size % scale()).count()", 1, 2),
        ("map(len).count_by_value().filter(lambda pair: pair[1] > scale()).count()", 2, 1),
        ("map_batches(lambda lines: [scale()]).count_by_value().collect()", [(1, 3)], [(2, 3)]),
        # Each split has the key once, so only the merging calls the reducer.
        (
            "map_batches(lambda lines: [(0, 0)]).reduce_by_key(lambda a, b: scale()).collect()",
            [(0, 1)],
            [(0, 2)],
        ),
    ],
)
def test_a_side_input_counts_in_any_kind_of_step(project, steps, one, two):
    project.write_job(f"def scale(): return int(open('scale').read())\nshow(cm.read_text('in').{steps})")
    runs = []
    for scale in "12":
        project.write("scale", scale)
        runs.append(project.run(policy="auto"))

    assert [run.result for run in runs] == [one, two]
    assert "side-input-changed: scale" in runs[1].reasons
