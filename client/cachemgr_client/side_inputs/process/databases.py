"""Reads the SQL that a step gives to DuckDB, SQLite and Polars, for the clock, chance and tables."""

import functools
import re
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from cachemgr_client.side_inputs import ambient, callers
from cachemgr_client.side_inputs.ambient import sql, tables
from cachemgr_client.side_inputs.process.notes import Notes, entered, listening, note_table, note_untracked
from cachemgr_client.side_inputs.process.taps import swaps, tap_for_good
from cachemgr_client.side_inputs.scan.rules import RUN_DUCKDB
from cachemgr_client.side_inputs.threads import current, unobserved

_CHANGE = ("register", "unregister", "append")
_TAKE_EXPRESSIONS = ("filter", "project", "select", "aggregate", "order", "query", "join", "with_columns")
_WRITE_A_RELATION = ("create", "to_table", "create_view", "to_view", "insert", "insert_into", "update")
_CALL = compile("_cachemgr[0](*_cachemgr[1], **_cachemgr[2])", __file__, "eval")
_CALL = _CALL.replace(co_firstlineno=sys._getframe().f_lineno - 1)  # for tracebacks

_makers: WeakKeyDictionary[Any, Notes] = WeakKeyDictionary()
"""The connections that hold only what steps and loaders put there, and during which watch each was made."""
_born_empty: WeakSet[Any] = WeakSet()
"""All their views were made by statements that have been read, so their catalogs need not be."""


def _as_from(caller: FrameType, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """DuckDB looks for a table among the variables of whoever calls it."""
    return eval(_CALL, caller.f_globals, {**caller.f_locals, "_cachemgr": (function, args, keywords)})


def _note_varying(text: object) -> None:
    if isinstance(text, str) and (varying := sql.varying(text)):
        note_untracked(varying.describe())


def _note_global(name: str, namespace: dict[str, Any]) -> None:
    module = str(namespace.get("__name__"))
    if name in namespace and getattr(sys.modules.get(module), name, None) is namespace[name]:
        note_table(ambient.VARIABLE, name if module == "__main__" else f"{module}.{name}")
    else:
        note_untracked(f"{name}, which SQL names and which is neither an argument nor a global")


def _note_variables(names: set[str], caller: FrameType) -> list[str]:
    """A local variable is the step's own work."""
    namespace = caller.f_globals
    local = () if caller.f_locals is namespace else caller.f_locals
    found = [name for name in names if name not in local and tables.is_table(namespace.get(name))]
    for name in found:
        _note_global(name, namespace)
    return found


def polars_variables(original: Any, /, *args: Any, **keywords: Any) -> Any:
    """Polars looks for a table among the variables of every caller, beyond the step too."""
    found = original(*args, **keywords)
    waiting, within_step = dict(found) if listening() else {}, True
    for frame in callers.outward(sys._getframe(2)):
        within_step = within_step and not callers.is_own(frame.f_code.co_filename)
        for name in [name for name, table in waiting.items() if frame.f_locals.get(name) is table]:
            del waiting[name]
            if not within_step:
                _note_global(name, frame.f_globals if frame.f_locals is frame.f_globals else {})
    return found


def tap_duckdb(duckdb: Any) -> None:
    for name in (*RUN_DUCKDB, *_CHANGE):
        tap_for_good(duckdb.DuckDBPyConnection, name, functools.partial(_statement, name, True))
        swaps.add(duckdb, name, functools.partial(_statement, name, False))
    for name in ("cursor", "duplicate"):
        tap_for_good(duckdb.DuckDBPyConnection, name, _cursor)
    for name in (*_TAKE_EXPRESSIONS, "sample"):
        tap_for_good(duckdb.DuckDBPyRelation, name, functools.partial(_expressions, name))
    for name in _WRITE_A_RELATION:
        tap_for_good(duckdb.DuckDBPyRelation, name, _relation_written)
    swaps.add(duckdb, "connect", _connect)
    swaps.add(duckdb, "SQLExpression", functools.partial(_expressions, "SQLExpression"))


def _connect(original: Any, /, *args: Any, **keywords: Any) -> Any:
    connection = original(*args, **keywords)
    database = str(args[0] if args else keywords.get("database", ""))
    if (every := listening()) and not re.match(":default:|:memory:.", database):
        _makers[connection] = every[-1]
        if database in ("", ":memory:"):
            _born_empty.add(connection)
    return connection


def _cursor(original: Any, connection: Any, /, *args: Any, **keywords: Any) -> Any:
    cursor = original(connection, *args, **keywords)
    if connection in _makers:
        _makers[cursor] = _makers[connection]
    return cursor


def _expressions(name: str, original: Any, /, *args: Any, **keywords: Any) -> Any:
    if listening():
        if name == "sample" and keywords.get("seed") is None:
            note_untracked("unseeded randomness (DuckDB's sample)")
        for text in (*args, *keywords.values()):
            _note_varying(text)
        if name == "query" and args[2:] and (connection := getattr(args[0], "_con", None)):
            _read_statement(connection, name, str(args[2]), sys._getframe(2))
    return _as_from(sys._getframe(2), original, args, keywords)


def _relation_written(original: Any, relation: Any, /, *args: Any, **keywords: Any) -> Any:
    caller = sys._getframe(2)
    if (connection := getattr(relation, "_con", None)) and listening():  # older versions do not tell
        _read_statement(connection, "append", "", caller)
    return _as_from(caller, original, (relation, *args), keywords)


def _statement(name: str, is_method: bool, original: Any, /, *args: Any, **keywords: Any) -> Any:
    caller = sys._getframe(2)
    inside = caller.f_code is _CALL or str(caller.f_globals.get("__name__")).startswith("duckdb")
    if not (inside or current.muted):
        given = args[is_method:] or [keywords.get(key) for key in ("query", "table_name") if key in keywords]
        text = getattr(given[0], "query", given[0]) if given else None
        connection = args[0] if is_method else keywords.get("connection") or tables.default_connection()
        if isinstance(text, str) and (entered or connection in _makers):
            _read_statement(connection, name, text, caller)
    return _as_from(caller, original, args, keywords)


def _read_statement(connection: Any, method: str, text: str, caller: FrameType) -> None:
    changes = method in _CHANGE or sql.changes_something(text)
    if not (every := listening()):
        if changes:
            del _makers[connection]
        return
    notes = every[-1]
    names = set() if method in _CHANGE else sql.names_in(text)
    _note_varying(text)
    variables = _note_variables(names, caller)
    is_default = connection not in _makers and connection is tables.default_connection()
    if "attach" in map(str.lower, names) or connection not in _makers:
        _born_empty.discard(connection)
    entries = (
        [] if connection in _born_empty else _catalog(notes, connection, macros=is_default and "(" in text)
    )
    if not (is_default or connection in _makers or any(entry.holds_rows for entry in entries)):
        _makers[connection] = notes  # it was opened by a name that has no tap
    own = _makers.get(connection) in entered
    if changes and not own and (is_default or method not in _CHANGE):
        note_untracked("a change to a DuckDB connection that outlives the call")
        _makers.pop(connection, None)
        return
    named = _named(entries, names, caller)
    if is_default:
        if "(" in text and (function := _python_function(notes, connection, text, named)):
            note_untracked(f"{function}, a Python function that was given to DuckDB earlier")
        for name in (*named, *map(str.lower, variables), tables.SETTINGS):
            note_table(ambient.TABLE, name)
    elif connection not in _makers and any(entry.holds_rows for entry in named.values()):
        note_untracked("a table in the memory of a DuckDB connection that was filled earlier")


def _python_function(notes: Notes, connection: Any, text: str, named: dict[str, tables.Entry]) -> str | None:
    """One that the statement calls. The catalog tells it only by its absence from a new connection."""
    texts = " ".join([text, *(entry.definition or "" for entry in named.values())])
    if called := set(re.findall(r"(\w+)\s*\(", texts.lower())):
        with unobserved(), suppress(Exception):  # as in `_catalog`
            if "functions" not in notes.memory:
                notes.memory["functions"] = _undescribed_functions(connection) - _built_in_functions()
            return min(called & notes.memory["functions"], default=None)
    return None


def _undescribed_functions(connection: Any) -> set[str]:
    query = (
        "select function_name from duckdb_functions() where function_type = 'scalar' and description is null"
    )
    return {name.lower() for (name,) in connection.sql(query).fetchall()}


@functools.cache
def _built_in_functions() -> set[str]:
    with closing(sys.modules["duckdb"].connect()) as connection:
        return _undescribed_functions(connection)


def _catalog(notes: Notes, connection: Any, *, macros: bool) -> list[tables.Entry]:
    known = notes.memory.setdefault("catalogs", WeakKeyDictionary()).setdefault(connection, {})
    if macros not in known:
        try:
            with unobserved():
                known[macros] = tables.catalog(connection, macros=macros)
        except Exception:  # closed, or in a failed transaction, which the statement itself will say
            return []
    entries: list[tables.Entry] = known[macros]
    return entries


def _named(entries: list[tables.Entry], names: set[str], caller: FrameType) -> dict[str, tables.Entry]:
    """What the names mean, and in turn what those views and macros name."""
    named: dict[str, tables.Entry] = {}
    wanted = {name.lower() for name in names}
    while new := [each for each in entries if each.name.lower() in wanted and each not in named.values()]:
        entries = [each for each in entries if each not in new]
        for entry in new:
            named[entry.name.lower() + "()" * (entry.kind == "macro")] = entry
            if not entry.holds_rows:
                inner = sql.names_in(entry.definition or "")
                _note_varying(entry.definition)
                _note_variables(inner, caller)
                wanted |= {name.lower() for name in inner}
    return named


def tap_sqlite(sqlite3: Any) -> None:
    for module in (sqlite3, sqlite3.dbapi2):
        swaps.add(module, "connect", _connect_sqlite)


def _connect_sqlite(original: Any, /, *args: Any, **keywords: Any) -> Any:
    connection = original(*args, **keywords)
    if listening() and not callers.is_own(sys._getframe(2).f_code.co_filename):
        database = args[0] if args else keywords["database"]
        if re.match(
            "file:.*(mode=memory|:memory:).*cache=shared|file:.*cache=shared.*mode=memory", str(database)
        ):
            note_untracked("a SQLite database that is shared in memory")
        reader = _SqliteReader(
            functools.partial(original, database, timeout=0, uri=keywords.get("uri", False))
        )
        connection.set_authorizer(reader.prepares)
        connection.set_trace_callback(reader.runs)
    return connection


class _SqliteReader:
    """SQLite names each function as it prepares a statement, and gives the whole text as it runs one."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._suspicious = False
        """Until then no text is read, which would slow `executemany`."""

    def prepares(self, action: int, _: object, function: str | None, __: object, view: str | None) -> int:
        sqlite3 = sys.modules["sqlite3"]
        if action == sqlite3.SQLITE_FUNCTION and sql.may_vary(str(function)):
            self._suspicious = True
            if view and listening():
                _note_varying(self._definition(view, sqlite3.Error))
        return int(sqlite3.SQLITE_OK)

    def _definition(self, view: str, error: type[Exception]) -> object:
        with unobserved(), suppress(error), closing(self._connect()) as other:
            for (definition,) in other.execute("select sql from sqlite_master where name = ?", [view]):
                return definition
        return None

    def runs(self, statement: str) -> None:
        if self._suspicious or statement[:6].lower() == "create":
            _note_varying(statement)
