"""Whether code sets an option on only some of its paths, so that one record could set it for the next."""

import dis
import re
from types import CodeType

from cachemgr_client.fingerprint.bytecode import nested_code
from cachemgr_client.side_inputs.scan import things
from cachemgr_client.side_inputs.scan.reach import Reach

_SETTERS = re.compile(
    r"(re)?set_option|set_(printoptions|config|(tbl|fmt)_\w+|float_precision)|seterr|setfirstweekday|rcParams"
)


def sets_sometimes(reach: Reach) -> bool:
    names = set(filter(_SETTERS.fullmatch, reach.words))
    names |= {"options"} & reach.words if reach.names("pandas") else set()
    functions = filter(things.is_users_function, reach.objects.values() if names else ())
    codes = [code for function in functions for code in nested_code(function.__code__)]
    while callers := {code.co_name for code in codes if names & _named(code)} - names:
        names |= callers
    return any(_may_skip(code, names) for code in codes)


def _named(code: CodeType) -> set[str]:
    return {*code.co_names, *code.co_freevars, *code.co_cellvars}


def _may_skip(code: CodeType, names: set[str]) -> bool:
    """A path that only returns a constant, as a guard does, reads no option."""
    furthest, returns, previous = 0, False, ""
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD") and step.opname != "LOAD_CONST" and step.argval in names:
            return returns or step.offset < furthest
        if step.opcode in dis.hasjrel:
            furthest = max(furthest, step.argval)
        returns |= step.opname == "RETURN_VALUE" and previous != "LOAD_CONST"
        previous = step.opname
    return False
