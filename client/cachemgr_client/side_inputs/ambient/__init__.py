"""The state of the process that is a side input, and how to look at it. The kinds' names are stored."""

from cachemgr.digests import digest_of
from cachemgr.item import SideInput

GENERATOR = "generator"  # the state of a shared generator
SETTING = "setting"  # the date, or an option of a library
VARIABLE = "variable"  # a global that SQL names
TABLE = "duckdb"  # a table, view or macro of DuckDB's default connection
KINDS = frozenset({GENERATOR, SETTING, VARIABLE, TABLE})

TODAY = "the date"


def look(kind: str, name: str) -> object:
    """Raises ValueError where there is no telling."""
    from cachemgr_client.side_inputs.ambient import generators, settings, tables

    readers = {
        GENERATOR: generators.look,
        SETTING: settings.look,
        VARIABLE: tables.variable,
        TABLE: tables.table,
    }
    return readers[kind](name)


def side_input(kind: str, name: str, state: object) -> SideInput:
    return SideInput(kind, name, digest_of("side-input", kind, name, state))


def is_variation(side: SideInput) -> bool:
    """What a step accepts by declaring keep, ttl or version, so that it must not make it miss."""
    return side.kind == GENERATOR or (side.kind == SETTING and side.name == TODAY)
