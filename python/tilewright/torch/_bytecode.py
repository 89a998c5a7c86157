"""Reads what a function's bytecode loads, and whether it does anything but load and call."""

import dis
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_IMPURE_INSTRUCTIONS = ("STORE_", "DELETE_", "IMPORT_", "MAKE_", "YIELD_", "LOAD_NAME", "LOAD_BUILD", "LOAD_SUPER")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class Load(NamedTuple):
    """A variable and the attributes that are read from it in turn."""

    scope: str  #: "global", "first" for the first argument, or "other" for a value that is not known
    names: list[str]


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """Those that it loads or stores. One instruction may name two."""
    names = instruction.argval if "_FAST" in instruction.opname else ()
    return names if isinstance(names, tuple) else (names,)


def _skipped(instructions: Sequence[dis.Instruction], first: str, off: frozenset[str]) -> set[int]:
    """The offsets of the bodies of `if first.flag`, for flags that are off, unless other code jumps into them."""
    skipped: set[int] = set()
    jumps = [each for each in instructions if each.opcode in _JUMPS]
    tests = [each for each in instructions if each.opname != "TO_BOOL" or each.is_jump_target]
    for owner, flag, jump in zip(tests, tests[1:], tests[2:], strict=False):
        reads = owner.opname.startswith("LOAD_FAST") and _variables(owner)[-1] == first and flag.opname == "LOAD_ATTR"
        decides = jump.opname in ("POP_JUMP_IF_FALSE", "POP_JUMP_FORWARD_IF_FALSE")
        if reads and decides and flag.argval in off and not (flag.is_jump_target or jump.is_jump_target):
            body = range(jump.offset + 1, jump.argval)
            if all(each.offset in body for each in jumps if each.argval in body):
                skipped.update(body)
    return skipped


@lru_cache(maxsize=1024)
def loads_of(code: CodeType, off: frozenset[str]) -> Sequence[Load] | None:
    """None if it stores anything but local variables. `off` names the first argument's attributes that are False."""
    if code.co_freevars or code.co_cellvars:
        return None
    instructions = list(dis.get_instructions(code))
    stored = {name for each in instructions if each.opname.startswith("STORE_FAST") for name in _variables(each)}
    first = code.co_varnames[0] if code.co_argcount and code.co_varnames[0] not in stored else None
    # A handler is entered without a jump.
    skipped = _skipped(instructions, first, off) if first and not getattr(code, "co_exceptiontable", None) else ()
    loads: list[Load] = []
    last = None
    for each in instructions:
        kind, last = each.opname, None if each.is_jump_target else last
        if each.offset in skipped or kind.startswith("STORE_FAST"):
            last = None
        elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
            if last is None:
                loads.append(last := Load("other", []))
            last.names.append(each.argval)
        elif kind == "LOAD_GLOBAL":
            loads.append(last := Load("global", [each.argval]))
        elif kind.startswith("LOAD_FAST") and _variables(each)[-1] == first:
            loads.append(last := Load("first", []))
        elif kind.startswith(_IMPURE_INSTRUCTIONS):
            return None
        elif kind != "EXTENDED_ARG":
            last = None
    return loads
