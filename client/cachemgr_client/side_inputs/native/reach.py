"""Which native libraries the user's code names. It is all that can be known without the C library."""

import functools
import re
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType

from cachemgr_client.side_inputs.callers import globals_of, is_users, names_in
from cachemgr_client.side_inputs.holders import may_cache

_READERS = frozenset(
    """pyarrow polars duckdb cv2 h5py tables netCDF4 xarray lxml osgeo rasterio fiona pyogrio geopandas
    soundfile librosa av fitz pymupdf pypdfium2 onnxruntime tokenizers sentencepiece safetensors transformers
    sentence_transformers tensorflow fasttext faiss xgboost lightgbm psycopg psycopg2 MySQLdb pyodbc oracledb
    sqlalchemy connectorx lmdb pycurl grpc uvloop ctypes cffi dbm shelve""".split()  # noqa: SIM905
)
# These have native code, which computes. Where they do read natively, it is through one of `_READING_CALLS`.
_COMPUTING = frozenset(
    """numpy pandas scipy sklearn skimage statsmodels torch jax numba PIL matplotlib shapely regex rapidfuzz
    orjson ujson simplejson yaml msgpack zstandard blake3 xxhash mmh3 lz4 pydantic pydantic_core aiohttp
    tiktoken cryptography fastavro ijson psutil wrapt markupsafe charset_normalizer
    tornado""".split()  # noqa: SIM905
)
_READING_CALLS = frozenset(
    """read_parquet read_feather read_orc read_hdf read_xml read_html HDFStore to_parquet to_feather to_orc
    to_hdf mmread truetype""".split()  # noqa: SIM905
)
# By library, the methods of objects that may have come as arguments or in a closure.
_READING_METHODS = {
    "polars": {"collect"},
    "pyarrow.dataset": {"to_table", "to_batches"},
    "duckdb": {"sql", "execute", "fetchall", "df"},
    "psycopg": {"execute", "read_sql"},
    "psycopg2": {"execute", "read_sql"},
}
_STARTING = frozenset({"subprocess", "system", "popen", "run", "check_output", "check_call", "Popen"})
_QUERIES = frozenset({"execute", "executemany", "executescript", "read_sql", "read_sql_query"})


def native_reader_in(codes: Iterable[CodeType]) -> str | None:
    """The name of a library, or of a call, through which this code may read without Python's knowing."""
    for code in codes:
        names = _names(code)
        found = (names & _READING_CALLS) | {name for name in packages_of(code) if _is_reader(name)}
        found |= {
            name for name, methods in _READING_METHODS.items() if name in sys.modules and names & methods
        }
        if found:
            return min(found)
    return None


def may_read_natively(start: CodeType, codes: Iterable[CodeType]) -> bool:
    """For a function, and those among `codes` that it may call. In doubt, it may."""
    reached, others = [start], set(codes) - {start}
    for code in reached:
        if code.co_freevars or code.co_varnames[:1] in (("self",), ("cls",)):
            return True
        known = globals_of(code.co_filename)
        values = [known[name] for name in _names(code) if name in known]
        if any(not _is_plain(value) for value in values) or not _STARTING.isdisjoint(_names(code)):
            return True
        called = others & {value.__code__ for value in values if type(value) is FunctionType}
        reached += called
        others -= called
    return native_reader_in(reached) is not None or any(map(makes_queries, reached))


def _is_plain(value: object) -> bool:
    """Data, a function that can be followed, or something of a library, which its name then speaks for."""
    if type(value) is FunctionType:
        return not value.__closure__  # a decorator's could call anything
    package = _package(value)
    return package in sys.builtin_module_names or _is_library(package)


@functools.lru_cache(maxsize=4096)
def makes_queries(code: CodeType) -> bool:
    return not _QUERIES.isdisjoint(_names(code))


def attaches(code: CodeType) -> bool:
    return any(isinstance(text, str) and re.search(r"(?i)\battach\s", text) for text in code.co_consts)


@functools.lru_cache(maxsize=4096)
def uses_standard_input(code: CodeType) -> bool:
    """Its own, or that of a child which was started earlier."""
    return "stdin" in _names(code)


def uses_a_caching_library(code: CodeType) -> bool:
    return any(map(may_cache, packages_of(code)))


@functools.lru_cache(maxsize=4096)
def packages_of(code: CodeType) -> frozenset[str]:
    """The libraries whose modules, functions or objects it names, or which it imports."""
    known = globals_of(code.co_filename)
    found = {_package(known[name]) if name in known else name.partition(".")[0] for name in _names(code)}
    return frozenset(name for name in found if name in _READERS or _is_library(name))


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    # As in `read_csv(path, engine="pyarrow")`.
    return frozenset(names_in(code)) | ({"pyarrow"} if "pyarrow" in code.co_consts else set())


def _package(value: object) -> str:
    if issubclass(type(value), ModuleType):
        name = vars(value).get("__name__")
    else:
        name = getattr(value if callable(value) else type(value), "__module__", None)
    return str(name).partition(".")[0].lstrip("_")


def _is_library(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return isinstance(file, str) and (not is_users(file) or file.endswith(tuple(EXTENSION_SUFFIXES)))


@functools.cache
def _is_reader(package: str) -> bool:
    if package in _READERS:
        return True
    if package in _COMPUTING or package in sys.stdlib_module_names or package.startswith("cachemgr"):
        return False
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    return any(
        str(vars(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)) for module in modules if module
    )
