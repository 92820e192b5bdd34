"""What is known of libraries by name: which calls vary, which only show or wait, and which change nothing."""

import datetime
import re
from collections import deque
from typing import NamedTuple

from cachemgr_client.side_inputs.ambient import sql

CLOCK, RANDOM = "the clock", "unseeded randomness"
OTHER = "other"  # also untracked; its name says what it is
READING = "reading"  # a side input, named as in `ambient.settings`
DRAW = "draw"  # from the shared generator of that name
HASH = "hash"
UNTRACKED = (CLOCK, RANDOM, OTHER)
KINDS = (*UNTRACKED, READING, DRAW, HASH)


class Source(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == OTHER else f"{self.kind} ({self.name})"


def _each(kind: str, **by_package: str) -> dict[str, Source]:
    names = [f"{package}.{name}" for package, names in by_package.items() for name in names.split()]
    return {name: Source(kind, name.replace("datetime.datetime.", "datetime.")) for name in names}


_TIMERS = "time perf_counter monotonic process_time thread_time clock_gettime"
TODAY = Source(READING, "the date")
ARGUMENTS = Source(READING, "sys.argv")
STANDARD_INPUT = Source(OTHER, "standard input")
HASH_OF_TEXT = Source(HASH, "hash(), which for text differs between processes")

CALLS = {
    **_each(
        CLOCK,
        time=" ".join(f"{name} {name}_ns" for name in _TIMERS.split()),
        datetime="datetime.now datetime.utcnow datetime.today",
        timeit="default_timer timeit repeat",
        os="times",
        resource="getrusage",
        asyncio="get_event_loop().time get_running_loop().time",
        pandas="Timestamp.now Timestamp.utcnow Timestamp.today Period.now",
        arrow="now utcnow Arrow.now Arrow.utcnow",
        pendulum="now DateTime.now DateTime.utcnow",
        django="timezone.now timezone.localtime",
        dateparser="parse",
        humanize="naturaltime",
        whenever="Instant.now ZonedDateTime.now",
    ),
    **_each(
        RANDOM,
        uuid="uuid1 uuid4 uuid6 uuid7",
        os="urandom getrandom",
        random="SystemRandom",
        secrets="SystemRandom choice randbelow randbits token_bytes token_hex token_urlsafe",
        ssl="RAND_bytes",
        pyarrow="compute.random",
        cv2="randu randn randShuffle",
        tensorflow="random.normal random.uniform random.shuffle",
    ),
    **dict.fromkeys(("datetime.date.today", "dateutil.utils.today"), TODAY),
    **dict.fromkeys(("pendulum.today", "pendulum.yesterday", "pendulum.tomorrow"), TODAY),
    **dict.fromkeys(("humanize.naturalday", "humanize.naturaldate"), TODAY),
    **dict.fromkeys(("socket.gethostname", "platform.node", "os.uname"), Source(READING, "the host's name")),
    **dict.fromkeys((f"argparse.ArgumentParser().parse_{n}" for n in ("args", "known_args")), ARGUMENTS),
    "builtins.input": STANDARD_INPUT,
    "builtins.hash": HASH_OF_TEXT,
}
ATTRIBUTES = {"sys.argv": ARGUMENTS, "sys.stdin": STANDARD_INPUT}

# These vary unless they are given a time or a seed, as the argument at this position.
_SEEDED = "default_rng RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64"
UNLESS_GIVEN = {
    name: (source, int(name == "time.strftime"))
    for name, source in (
        _each(CLOCK, time="strftime localtime gmtime ctime asctime", email="utils.formatdate", arrow="get")
        | _each(RANDOM, random="Random", numpy=" ".join(f"random.{name}" for name in _SEEDED.split()))
    ).items()
}

NO_TIME = frozenset({"localtime", "usegmt", "tzinfo", "locale"})
"""Keywords of those that give no time."""

# To these libraries the words "now" and "today" are times.
READ_WORDS_AS_TIMES = ("pandas", "numpy", "pendulum")
TIME_WORDS = frozenset({"now", "today"})
TAKES_A_TIME = re.compile(
    r"to_datetime|Timestamp|DatetimeIndex|Period|(b?date|period)_range|datetime64|busday_\w+|parse"
)

GENERATORS = frozenset({"random", "numpy.random", "torch"})
# Code may name these by text, as in `__import__("time")`.
BY_TEXT = frozenset({"getattr", "__import__", "import_module"})
PACKAGES = frozenset(name.partition(".")[0] for name in (*CALLS, *UNLESS_GIVEN))
NAMES = PACKAGES | TIME_WORDS | {name.rpartition(".")[2] for name in CALLS}

SHARED_DRAW = re.compile(
    r"(?P<generator>(numpy\.)?random)\.(?!mtrand|bit_generator)[a-z]\w*"
    r"|torch\.(random\.)?(manual_seed|rand\w*|multinomial|bernoulli|normal|poisson)"
)
SEEDS_ALL = re.compile(
    r"(transformers|accelerate|(pytorch_)?lightning|keras)\b.*\.(set_\w*seed|seed_everything)"
)

ALIASES = {"posix": "os", "nt": "os", "_socket": "socket", "_datetime": "datetime", "_io": "io"}


def spellings(name: str) -> list[str]:
    """A library's own name for a thing has its inner modules in it, which the tables leave out."""
    package, *path = name.split(".")
    package = ALIASES.get(package, package)
    if package == "numpy" and path[:1] == ["random"]:
        return [f"numpy.random.{path[-1]}"] if "()" not in name else []
    shortest = 1 if len(path) < 2 or (path[-2].islower() and "()" not in path[-2]) else 2
    return [".".join((package, *path[-size:])) for size in (2, 1) if size >= shortest]


# What is given to these goes no further than a log, a screen or a wait.
SINK = re.compile(
    r"(logging|loguru|structlog|tqdm|rich|syslog|icecream|IPython)\.|warnings\.warn|sys\.(__)?std(out|err)"
    r"|builtins\.print$|pprint\.pp(rint)?$|(click|typer)\.(.*\.)?s?echo$|traceback\.print_"
    r"|(time|asyncio|anyio|trio|gevent)\.(.*\.)?sleep$|threading\.(Event|Condition)\(\)\.wait$|a log\b"
)
LOG = "a log"
"""The name of a file that was opened for appending."""
SINK_METHODS = frozenset(
    """debug info warning warn error exception critical sleep wait set_description set_postfix
    set_postfix_str""".split()  # noqa: SIM905
)
OPENS = frozenset({"io.open", "_io.open", "builtins.open", "codecs.open", "gzip.open"})
WRITE_TO_A_FILE = frozenset({"json.dump", "csv.writer", "_csv.writer", "csv.DictWriter"})
APPENDING = frozenset({"a", "at", "ab"})
BUILDS_A_CONTAINER = re.compile(
    r"builtins\.(list|dict|set|tuple)|collections\.(deque|defaultdict|Counter|OrderedDict)"
    r"|types\.SimpleNamespace"
)
PASSES_ON = re.compile(
    r"builtins\.(enumerate|zip|reversed|iter)|tqdm\.(.*\.)?\w*tqdm\w*|rich\.progress\.track"
)

# Where the result of one of these is used, it is all that the call gives.
PURE = re.compile(
    r"builtins\.(?!next|setattr|delattr|exec|eval|open|object)|json\.dumps|os\.path\."
    r"|(math|statistics|datetime|time|decimal|fractions|humanize|textwrap|uuid|numpy|pandas)\.[\w.]+$"
)
_PLAIN_KINDS = (str, int, float, datetime.datetime, datetime.timedelta)
PURE_METHODS = frozenset(
    """get items keys values copy decode mean sum min max round std item tolist floor ceil normalize
    tz_convert tz_localize random uniform randint randrange integers choice gauss normal expovariate
    exponential triangular""".split()  # noqa: SIM905
).union(*map(dir, _PLAIN_KINDS))
CONTEXT_METHODS = frozenset({"__enter__", "__exit__", "__aenter__", "__aexit__"})
CONTAINER_METHODS = (
    frozenset(name for kind in (list, dict, set, deque) for name in dir(kind)) | CONTEXT_METHODS
)

RUN_DUCKDB = ("execute", "executemany", "sql", "query", "from_query", "table", "view")
RUNS_SQL = frozenset({"execute", "executemany", "executescript", "read_sql", "read_sql_query"})
_STATEMENTS = ("select", "with", "insert", "update", "delete", "create", "values")


def source_in_sql(text: str) -> Source | None:
    varying = sql.varying(text) if text.lstrip()[:6].lower().startswith(_STATEMENTS) else None
    return varying and Source(OTHER, varying.describe())


# The settings that count for all code which reaches their library.
SETTINGS = (
    ("NumPy's error handling", "numpy"),
    ("Polars' options", "polars"),
    ("scikit-learn's configuration", "sklearn"),
    ("Matplotlib's settings", "matplotlib"),
    ("Matplotlib's settings", "seaborn"),
    ("the types added to mimetypes", "mimetypes"),
    ("PyYAML's constructors and representers", "yaml"),
    ("Pillow's reading of truncated images", "PIL"),
    ("the first day of the week", "calendar"),
)
# Packages that these functions use if they are installed, and that their own library does not require.
OPTIONAL_PACKAGES = {
    **dict.fromkeys(("read_excel", "ExcelFile"), ("openpyxl", "xlrd", "python-calamine", "fastexcel")),
    **dict.fromkeys(("read_html", "read_xml"), ("lxml", "html5lib", "beautifulsoup4")),
    **dict.fromkeys(("read_parquet", "read_feather"), ("pyarrow", "fastparquet")),
    "to_markdown": ("tabulate",),
    "BeautifulSoup": ("lxml", "html5lib"),
}
# These count only if an array or a frame is turned into text.
PRINTING = (("NumPy's print options", "numpy"), ("Polars' display options", "polars"))
NAME_PRINT_OPTIONS = frozenset({"set_printoptions", "get_printoptions", "Config"})

RETRIES = frozenset(
    {"tenacity", "backoff", "stamina", "retry", "retrying", "urllib3", "requests", "botocore"}
)
NEVER_DRAW = frozenset(
    """numpy pandas polars pyarrow duckdb tqdm loguru structlog rich yaml pydantic attr attrs dateutil
    cachemgr_client""".split()  # noqa: SIM905
)
MAY_DRAW = frozenset({"sample", "rvs", "fit", "fit_transform", "fit_predict"})
"""Methods that draw from NumPy's generator, even in the libraries that otherwise never do."""
DRAW_FROM_NUMPY = frozenset({"sklearn", "scipy", "statsmodels"})

# The rules cover these, or what they do with the clock is their own affair, so their code is not read.
KNOWN = (
    NEVER_DRAW
    | RETRIES
    | DRAW_FROM_NUMPY
    | frozenset(
        """torch tensorflow jax matplotlib seaborn networkx dask joblib IPython httpx aiohttp openai anthropic
    boto3 botocore cachetools diskcache ratelimit limits pyrate_limiter aiolimiter""".split()  # noqa: SIM905
    )
)

# What release 0.1 saw whole, and what it did not.
SEEN_WHOLE = frozenset(
    {"cachemgr_client", "tqdm", "loguru", "structlog", "yaml", "pydantic", "attr", "attrs"}
)
NATIVE_READERS = frozenset(
    """numpy pandas polars pyarrow duckdb cv2 h5py lxml sklearn scipy torch psycopg psycopg2 netCDF4 xarray
    rasterio fitz pymupdf soundfile dask sqlite3""".split()  # noqa: SIM905
)
UNOBSERVED_STANDARD = frozenset(
    {"sqlite3", "_sqlite3", "dbm", "shelve", "ctypes", "mmap", "multiprocessing", "concurrent", "subprocess"}
)
UNSEEN = MAY_DRAW | {"to_string", "to_html", "collect", "execute", "sql", "compute"}
"""Methods by which a step may use such a library through its arguments, without naming it."""
