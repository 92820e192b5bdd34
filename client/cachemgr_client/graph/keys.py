"""Every key of a job. None depends on a step's consumers, on fusion or on measured costs.

These are stored formats: a change here loses what users have paid for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from cachemgr.description import Operation, description_key, prefix_digests
from cachemgr.digests import digest_of

# It changes whenever the same input and operations would give items of another shape.
RUNNER_VERSION = 1
ROWS_VERSION = 1


def step_fingerprint(code: str | None, parameters: Mapping[str, Any]) -> str:
    return digest_of("step", RUNNER_VERSION, code, sorted(parameters.items()))


def item_key(origin: str, operations: Sequence[Operation]) -> str:
    return description_key(origin, prefix_digests(operations)[-1])


def node_origin(children: list[str]) -> str:
    return digest_of("node", children)


def earlier_code(operations: Sequence[Operation]) -> str:
    """Encoded objects only name their classes. The steps that made them cover the classes' code."""
    return digest_of("earlier", [operation.fingerprint for operation in operations])


def part_origin(content: str, earlier: str | None) -> str:
    return digest_of("part", content, earlier)


def segment_origin(parts: list[str]) -> str:
    return digest_of("segment", parts)


def probe_origin(left: str, right_slice: str, shape: object) -> str:
    """`shape` is what else decides the merged records, such as the fields of an absent side."""
    return digest_of("probe", left, right_slice, shape)


def combined_origin(kind: str, input_keys: list[str]) -> str:
    """Of a stage with several inputs."""
    return digest_of("combined", kind, input_keys)


def bundle_origin(origin: str, result_digest: str, number: int) -> str:
    return digest_of("bundle", origin, result_digest, number)


def row_table(code: str, answer: str, calling: Sequence[bool]) -> str:
    """Without the source or earlier steps, so rows survive reordering and refactoring upstream."""
    return digest_of("rows", ROWS_VERSION, code, answer, list(calling))


def rows_lease(table: str, keys: bytes) -> str:
    return digest_of("rows-lease", table, keys)
