"""What libraries take from the clock, from chance and from their own global state.

Each case is a module that defines `function`, and sets up its hidden input from `V`. One process runs a whole
group, since importing the libraries is what takes the time.
"""

import json
import textwrap
from collections import namedtuple

import pytest

from projects import Project

Case = namedtuple("Case", "body top", defaults=[""])

IMPORTS = """\
import calendar, datetime, functools, mimetypes, random, sqlite3, sys, time, uuid
import duckdb, numpy as np, pandas as pd, polars as pl, pyarrow as pa, tenacity
from sklearn import set_config
from sklearn.cluster import KMeans
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
"""
POINTS = "[[0], [1], [9]]"
LOADER = "@functools.cache\ndef connection():\n    return {}\n"
IN_SQLITE = "return sqlite3.connect(':memory:').execute({}).fetchall()"

VARIES = {
    "pandas' now": Case("return str(pd.to_datetime('now'))"),
    "pandas' today, in a global": Case("return str(pd.Timestamp(WHEN))", "WHEN = 'today'"),
    "a range up to now": Case("return len(pd.date_range('2020', end='now'))"),
    "Timestamp.now, imported by name": Case("return str(Timestamp.now())", "from pandas import Timestamp"),
    "now, in the data": Case("return str(pd.to_datetime(pd.Series(['NOW']).str.lower()))"),
    "a comparison with now": Case("return (pd.Series(pd.to_datetime(['2020'])) < 'now').tolist()"),
    "a model's default": Case(
        "return str(Row().at)",
        "import pydantic\nclass Row(pydantic.BaseModel):\n"
        "    at: float = pydantic.Field(default_factory=time.time)",
    ),
    "a generator in a thread": Case(
        "return list(ThreadPoolExecutor(1).map(lambda seed: np.random.default_rng(seed).random(), [None]))",
        "from concurrent.futures import ThreadPoolExecutor",
    ),
    "NumPy's now": Case("return str(np.datetime64('now'))"),
    "DuckDB's now": Case("return duckdb.sql('select now()::varchar').fetchall()"),
    "DuckDB's date": Case("return duckdb.connect().execute('select current_' + 'date'[:9]).fetchall()"),
    "DuckDB's sample": Case("return duckdb.connect().sql('from range(99) using sample 3').fetchall()"),
    "a relation's filter": Case("return duckdb.sql('from range(9)').filter('random() < .5').fetchall()"),
    "a view of the time": Case(
        "return duckdb.sql('from latest').fetchall()",
        "duckdb.sql('create view latest as select now()::text')",
    ),
    "DuckDB's sql, imported by name": Case(
        "return sql('from frame').fetchall()", "from duckdb import sql\nframe = pd.DataFrame({'a': [V]})"
    ),
    "a table left in the default connection": Case("duckdb.sql('create table made as select 1')"),
    "a Python function that SQL calls": Case(
        "return duckdb.sql('select scaled(1)').fetchall()",
        "duckdb.create_function('scaled', lambda n: n * V, ['BIGINT'], 'BIGINT')",
    ),
    "a relation that SQL names": Case(
        "return duckdb.sql('from rel').fetchall()", "rel = duckdb.sql('select 1')"
    ),
    "a relation left as a table": Case("duckdb.sql('select 1').create('left_behind')"),
    "a named database in memory": Case(
        "return duckdb.connect(':memory:x').sql('from t').fetchall()",
        "kept = duckdb.connect(':memory:x').execute(f'create table t as select {V}')",
    ),
    "SQLite's shared memory": Case("sqlite3.connect('file:m?mode=memory&cache=shared', uri=True).close()"),
    "SQLite's random": Case(IN_SQLITE.format("'select %s()' % 'random'[:9]")),
    "SQLite's now, as a parameter": Case(IN_SQLITE.format("'select datetime(?)', ['now']")),
    "SQLite's now, through pandas": Case(
        "return pd.read_sql(' '.join(['select', 'current_timestamp']), sqlite3.connect(':memory:')).shape"
    ),
    "a SQLite view of the time": Case(
        "return sqlite3.connect('views.db').execute('select * from recent').fetchall()",
        "sqlite3.connect('views.db').execute(\"create view if not exists recent as select date('now')\")",
    ),
    "Polars' sample": Case("return pl.DataFrame({'a': range(99)}).sample(3).rows()"),
    "Polars' shuffle": Case("return pl.select(pl.int_range(9).shuffle()).rows()"),
    "pandas' sample": Case("return pd.Series(range(99)).sample(3).tolist()"),
    "a fit": Case(f"return KMeans(2).fit({POINTS}).labels_.tolist()"),
    "a split": Case("return train_test_split(list(range(9)))"),
    "a fit beside jitter": Case(
        f"time.sleep(np.random.rand() / 1e6)\nreturn KMeans(2).fit({POINTS}).n_iter_"
    ),
    "a new generator": Case("return np.random.default_rng().random()"),
    "a generator whose seed is None": Case("return np.random.default_rng({}.get(1)).random()"),
    "a RandomState whose seed is None": Case("return np.random.RandomState({}.get(1)).rand()"),
    "a library's own generator": Case("from scipy.stats import qmc\nreturn qmc.Halton(1).random(1).tolist()"),
    "a library's own id": Case("import email.utils\nreturn email.utils.make_msgid(domain='a')"),
}
PURE = {
    "a seeded fit": Case(f"return KMeans(2, random_state=0).fit({POINTS}).labels_.tolist()"),
    "a seeded RandomState": Case("return np.random.RandomState(len('a')).rand()"),
    "a copied generator": Case("import copy\nreturn copy.deepcopy(np.random.default_rng(1)).random()"),
    "a seeded sample": Case("return pd.Series(range(99)).sample(3, random_state=1).tolist()"),
    "Polars' seeded sample": Case("return pl.Series(range(99)).sample(3, seed=1).shuffle(2).to_list()"),
    "Polars, seeded by the call": Case(
        "pl.set_random_seed(1)\nreturn pl.Series(range(9)).sample(3).to_list()"
    ),
    "DuckDB's seeded sample": Case(
        "return duckdb.sql('from range(9) using sample 3 (reservoir, 1)').fetchall()"
    ),
    "a time that is printed": Case("print(pd.Timestamp.now(), uuid.uuid4(), file=sys.stderr)"),
    "the word now as data": Case("return pd.Series(['now']).str.upper().tolist()"),
    "the word now in SQL": Case(IN_SQLITE.format("\"select 'now()', date('2020-01-01') -- random()\"")),
    "a local frame in SQL": Case(
        "local = pd.DataFrame({'a': [1]})\nreturn duckdb.sql('from local').fetchall()"
    ),
    "a connection of its own": Case(
        "db = duckdb.connect()\ndb.sql('create table t as select 1')\nreturn db.cursor().table('t').shape"
    ),
    "a loader's tables": Case(
        "return connection().sql('from t').fetchall()",
        LOADER.format("duckdb.connect().execute('create table t as select 1')"),
    ),
    "a table that is not named": Case(
        "return duckdb.sql('select 1').fetchall()", "duckdb.sql(f'create table other as select {V}')"
    ),
    "an option that is not read": Case(
        "return pd.Series([1]).sum().item(), np.ones(2).sum().item()",
        "pd.set_option('display.max_info_rows', V)\nnp.set_printoptions(linewidth=90 + V)",
    ),
    "a progress bar that shows the time": Case(
        "bar, done = tqdm(range(3), disable=True), []\n"
        "for number in bar:\n    bar.set_postfix(at=time.time())\n    done.append(number)\nreturn done",
        "from tqdm import tqdm",
    ),
    "a seeded fit in threads": Case(
        f"return Forest(3, random_state=0, n_jobs=2).fit({POINTS}, [0, 0, 1]).score([[1]], [0])",
        "from sklearn.ensemble import RandomForestClassifier as Forest",
    ),
    "jitter": Case(
        "return flaky([])",
        "@tenacity.retry(wait=tenacity.wait_random(0, 0.001))\n"
        "def flaky(tries):\n    tries.append(1)\n    return tries[2]",
    ),
}
TRACKED = {
    "a pandas option": Case("return pd.Series([1 / 3]).to_string()", "pd.set_option('display.precision', V)"),
    "an option that is a function": Case(
        "return pd.Series([0.5]).to_string()", "pd.options.display.float_format = f'{{:.{V}f}}'.format"
    ),
    "a nested call under an option": Case(
        "with pd.option_context('display.max_rows', 4):\n    return inner()",
        "pd.options.display.max_colwidth = 9 + V\ninner = cm.cached(lambda: repr(pd.Series(['a' * 20] * 9)))",
    ),
    "NumPy's print options": Case("return str(np.ones(1) / 3)", "np.set_printoptions(precision=V)"),
    "NumPy's error handling": Case(
        "try:\n    return str(np.float64(1e-300) ** 9)\nexcept FloatingPointError:\n    return 'raised'",
        "np.seterr(under=['ignore', 'raise'][V - 1])",
    ),
    "Polars' rows": Case(
        "return str(pl.Series(range(9)))", "np.seterr(under='ignore')\npl.Config.set_tbl_rows(V)"
    ),
    "Polars' precision": Case("return str(pl.DataFrame({'a': [1 / 3]}))", "pl.Config.set_float_precision(V)"),
    "scikit-learn's output": Case(
        f"return type(StandardScaler().fit_transform({POINTS})).__name__",
        "set_config(transform_output=['default', 'pandas'][V - 1])",
    ),
    "mimetypes": Case("return mimetypes.guess_type('a.zzz')", "mimetypes.add_type(f'text/x{V}', '.zzz')"),
    "a YAML constructor": Case(
        "return yaml.safe_load('!x a')", "import yaml\nyaml.SafeLoader.add_constructor('!x', lambda *_: V)"
    ),
    "a library's dict": Case(
        "return colors.BASE_COLORS['q']", "from matplotlib import colors\ncolors.BASE_COLORS['q'] = V"
    ),
    "Matplotlib's settings": Case(
        "return Figure().dpi",
        "import matplotlib\nfrom matplotlib.figure import Figure\nmatplotlib.rc('figure', dpi=V)",
    ),
    "a limit that the call sets": Case(
        "Image.MAX_IMAGE_PIXELS = None\nreturn V",
        "from PIL import Image\nafter = lambda: Image.MAX_IMAGE_PIXELS",
    ),
    "the calendar": Case("return calendar.monthcalendar(2020, 1)", "calendar.setfirstweekday(V)"),
    "the arguments": Case("return sys.argv[1]"),
    "a frame that SQL names": Case(
        "return duckdb.sql('from Orders'.lower()).fetchall()", "orders = pd.DataFrame({'a': [V]})"
    ),
    "an Arrow table, in a new connection": Case(
        "return duckdb.connect().execute('select * from \"lines\"').fetchall()",
        "lines = pa.table({'a': [V]})",
    ),
    "a frame that Polars' SQL names": Case(
        "return pl.sql('select a from sales').collect().rows()",
        "import __main__\n__main__.sales = pl.DataFrame({'a': [V]})",
    ),
    "a frame that a loader's SQL names": Case(
        "return connection().sql('from t').fetchall()",
        "stock = pd.DataFrame({'a': [V]})\n"
        + LOADER.format("duckdb.connect().execute('create table t as from stock')"),
    ),
    "a table of the default connection": Case(
        "return duckdb.table('Prices').fetchall()", "duckdb.sql(f'create table prices as select {V}')"
    ),
    "a frame that a relation's query names": Case(
        "return duckdb.sql('select 1').query('one', 'from one, rates').fetchall()",
        "rates = pd.DataFrame({'a': [V]})",
    ),
    "the order of a table": Case(
        "return duckdb.sql('from ranks').fetchall()",
        "duckdb.sql(f'create table ranks as values ({V}), ({3 - V})')",
    ),
    "a table under a view": Case(
        "return duckdb.execute('from above').fetchall()",
        "duckdb.sql(f'create table below as select {V} a; create view above as from below')",
    ),
    "a registered frame": Case(
        "return duckdb.sql('from given').fetchall()", "duckdb.register('given', pd.DataFrame({'a': [V]}))"
    ),
    "an adapter of sqlite3's": Case(
        IN_SQLITE.format("'select ?', [uuid.UUID(int=0)]"), "sqlite3.register_adapter(uuid.UUID, lambda _: V)"
    ),
    "a handler of encoding errors": Case(
        "return 'é'.encode('ascii', 'mine').decode()",
        "import codecs\ncodecs.register_error('mine', lambda error: (str(V), error.end))",
    ),
    "a macro": Case(
        "return duckdb.sql('select rate()').fetchall()", "duckdb.sql(f'create macro rate() as {V}')"
    ),
    "a variable of DuckDB's": Case(
        "return duckdb.sql(\"select getvariable('n')\").fetchall()", "duckdb.sql(f'set variable n = {V}')"
    ),
    "an option that the call sets": Case(
        "pd.set_option('display.width', 33)\nnp.set_printoptions(threshold=7)\n"
        "pl.Config.set_tbl_cols(3)\nreturn V",
        "after = lambda: [pd.options.display.width, np.get_printoptions()['threshold'], pl.Config.state()]",
    ),
    "a fit under the script's seed": Case(
        "return train_test_split(list(range(99)))[1]", "np.random.seed(V)\nafter = np.random.rand"
    ),
}
# These are imported for the first time by the call itself.
LATE = {
    "NumPy": Case("import numpy\nreturn numpy.random.default_rng({}.get(1)).random()"),
    "pandas": Case("import pandas\nreturn pandas.Series(range(99)).sample(3).tolist()"),
    "Polars": Case("import polars\nreturn polars.Series(range(99)).sample(3).to_list()"),
    "DuckDB": Case("import duckdb\nreturn duckdb.sql('select random()').fetchall()"),
}

RUNNER = """
    import importlib, json, sys, warnings
    outcomes = {}
    for number in range(int(sys.argv[2])):
        case = importlib.import_module(f"case{number}")
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", cm.CacheWarning)
            result = cm.cached(case.function, name=case.__name__)(), getattr(case, "after", int)()
        warned = [str(each.message) for each in warned if each.category is cm.CacheWarning]
        outcomes[number] = repr(result), warned
    print(json.dumps(list(outcomes.values())))
"""
Outcome = namedtuple("Outcome", "result warnings ran")


def run_all(folder, cases, imports, runs):
    """For each case, its outcome in each run. A run is a value of `V` and a policy."""
    project = Project(folder)
    project.write_job(RUNNER)
    for number, case in enumerate(cases.values()):
        body = textwrap.indent(f"os.write(2, b'<<case{number}>>')\n{case.body}", "    ")
        top = f"import os, sys, cachemgr_client as cm\n{imports}V = int(sys.argv[1])\n{case.top}"
        project.write(f"case{number}.py", f"{top}\ndef function():\n{body}\n")
    outcomes = {name: [] for name in cases}
    for value, policy in runs:
        run = project.run(
            "job.py", value, len(cases), dir=folder.parent / f"{folder.name}-cache", policy=policy
        )
        for number, (name, outcome) in enumerate(zip(cases, json.loads(run.stdout), strict=True)):
            outcomes[name].append(Outcome(*outcome, bool(run.calls[f"case{number}"])))
    return outcomes


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    runs = [(1, "auto"), (2, "auto"), (2, "auto"), (2, "off")]
    return run_all(tmp_path_factory.mktemp("libraries"), VARIES | PURE | TRACKED, IMPORTS, runs)


@pytest.mark.parametrize("name", VARIES)
def test_what_varies_is_held_with_one_warning(outcomes, name):
    assert [(each.ran, len(each.warnings)) for each in outcomes[name][:3]] == [(True, 1)] * 3


@pytest.mark.parametrize("name", PURE)
def test_what_does_not_vary_hits_with_no_warning(outcomes, name):
    first, second, _, plain = outcomes[name]

    assert (first.warnings, second) == ([], (plain.result, [], False))


@pytest.mark.parametrize("name", TRACKED)
def test_global_state_is_a_side_input(outcomes, name):
    first, changed, same, plain = outcomes[name]

    assert first.result != plain.result
    assert (changed, same) == ((plain.result, [], True), (plain.result, [], False))


def test_a_library_that_the_call_imports_is_watched_from_its_first_use(tmp_path):
    outcomes = run_all(tmp_path / "late", LATE, "", [(1, "auto")])

    assert {name: len(first.warnings) for name, (first,) in outcomes.items()} == dict.fromkeys(LATE, 1)


def test_an_installed_function_counts_only_if_it_returns_the_time(project):
    library = """
        import datetime, logging, time
        def _now():
            return datetime.datetime.now()
        def stamped(row):
            return {"row": row, "at": _now().isoformat()}
        def day():
            return datetime.date.today()
        def patient(row):
            end = time.time() + 1
            logging.info("until %s", end)
            while time.time() < end:
                return row
    """
    project.write("site-packages/company.py", textwrap.dedent(library))
    project.write_job("""
        import sys
        sys.path.append(os.path.abspath("site-packages"))
        import company
        from company import day
        cm.cached(lambda: mark("stamped") or company.stamped(1))()
        cm.cached(lambda: mark("printed") or print(company.stamped(1)))()
        cm.cached(lambda: mark("day") or day())()
        cm.cached(lambda: mark("patient") or company.patient(1))()
    """)
    project.run()

    assert project.run().calls == {"stamped": 1}
    assert project.run(later=24 * 3600).calls == {"stamped": 1, "day": 1}


def test_a_package_that_a_function_uses_only_if_it_is_installed_counts(project):
    project.write_job("""
        class Table:
            def to_markdown(self):
                mark("shown")
        cm.cached(lambda: Table().to_markdown())()
        show(None)
    """)
    project.run()
    project.write("more/tabulate-99.dist-info/METADATA", "Name: tabulate\nVersion: 99\n")

    run = project.run(env={"PYTHONPATH": str(project.folder / "more")})

    assert (run.calls, run.reasons) == ({"shown": 1}, ["side-input-changed: the version of tabulate"])


def test_a_date_that_a_text_leaves_out_is_todays(project):
    project.write_job("""
        from dateutil.parser import parse
        year_of = cm.cached(lambda text: mark(text) or parse(text).year)
        show([year_of("Mar 3 10:00"), year_of("2020-03-03")])
    """)
    project.run()

    assert project.run(later=24 * 3600).calls == {"Mar 3 10:00": 1}


def test_a_worker_computes_under_the_scripts_options(project):
    project.place = "loky"
    project.write_job("""
        import numpy as np
        np.set_printoptions(precision=2)
        show(cm.read_text("in").map(lambda line: mark("text") or str(np.ones(1) / 3)).collect())
    """)
    cold, warm = project.run(), project.run()

    assert (cold.result, warm.result, warm.calls) == (["[0.33]"] * 6, cold.result, {})


def test_a_draw_that_only_shows_in_a_worker_follows_the_scripts_seed(project):
    project.place = "loky"
    project.write_job("""
        import numpy as np
        np.random.seed(1)
        def draw(line):
            return vars(np.random)["RAND".lower()]()
        drawn = cm.read_text("in").map(draw).collect()
        show((drawn, np.random.RandomState(1).rand(6).tolist()))
    """)

    drawn, expected = project.run().result

    assert drawn == expected


def test_an_option_that_one_record_sets_holds_for_those_after_it(project):
    project.write_job("""
        import calendar, time

        def begin_on_sunday():
            calendar.setfirstweekday(6)

        def first_day(number):
            time.sleep(0.002)
            if number == 55:
                begin_on_sunday()
            return calendar.firstweekday()

        with cm.configure(workers=2):
            show(cm.from_items(range(120), split_records=10).map(first_day).collect())
    """)

    assert project.run().result == project.run().result == [0] * 55 + [6] * 65


def test_a_kept_step_that_sets_an_option_is_paid_for_once(project):
    project.write_job("""
        import calendar

        @cm.op(keep=True)
        def first_day(number):
            mark("paid")
            calendar.setfirstweekday(6)
            return calendar.firstweekday()

        show(cm.from_items(range(5)).map(first_day).collect())
    """)
    cold, warm = project.run(), project.run()

    assert (cold.calls, warm.calls, warm.result) == ({"paid": 5}, {}, [6] * 5)
