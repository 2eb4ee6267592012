"""Make Ctrl-C run the with-blocks and finally-clauses of pylog's own code on Python 3.13 and 3.14.

Those versions check for signals in places that no handler covers, so an interrupt there would leave
a lock held for good:

- Both do at a loop's jump back, if it follows a condition.
  https://github.com/python/cpython/issues/130279
- 3.14 does after `__enter__` has returned. https://github.com/python/cpython/issues/148874
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from opcode import opmap
from operator import is_not, methodcaller
from types import CodeType

_CONDITIONS = {number for name, number in opmap.items() if name.startswith("POP_JUMP_IF")}
# In a comprehension's filter, `a < b < c` ends so.
_END_OF_CHAIN = bytes([opmap["JUMP_FORWARD"], opmap["POP_TOP"]])
_FILLERS = opmap["CACHE"], opmap["EXTENDED_ARG"], opmap.get("NOT_TAKEN")
# The table's numbers have six bits to a byte. Each entry is a start, a size, a handler and a depth.
_DIGIT, _CONTINUES, _BEGINS_ENTRY = 0x3F, 0x40, 0x80
_LESS_THAN = 2


def _numbers(table: bytes) -> Iterator[int]:
    number = 0
    for byte in table:
        number = number << 6 | byte & _DIGIT
        if not byte & _CONTINUES:
            yield number
            number = 0


def _encode(entry: Sequence[int]) -> bytearray:
    encoded = bytearray()
    for number in entry:
        encoded.extend(number >> shift & _DIGIT | _CONTINUES for shift in (18, 12, 6))
        encoded.append(number & _DIGIT)
    encoded[0] |= _BEGINS_ENTRY
    return encoded


def _past_jump_back(opcodes: bytes, end: int) -> int:
    """Move an end that lies at or after a condition past its jump back. Both take two words."""
    if opcodes[end] in _CONDITIONS:
        jump = end + 2
    elif opcodes[end - 2] in _CONDITIONS or opcodes[end - 2 : end] == _END_OF_CHAIN:
        jump = end
    else:
        return end
    while opcodes[jump] in _FILLERS:
        jump += 1
    return jump + 2 if opcodes[jump] == opmap["JUMP_BACKWARD"] else end


def _cover_jumps_back(code: CodeType) -> CodeType:
    """Give each conditional jump back that has no handler the one of its condition."""
    numbers, opcodes = list(_numbers(code.co_exceptiontable)), code.co_code[::2]
    starts, table = set(numbers[::4]), bytearray()
    for at in range(0, len(numbers), 4):
        start, size, *handling = numbers[at : at + 4]
        gap = range(start + size, _past_jump_back(opcodes, start + size))
        if starts.isdisjoint(gap):
            size += len(gap)
        table += _encode([start, size, *handling])
    return code.replace(co_exceptiontable=bytes(table))


class _Enter:
    """`_Enter() < manager` enters it. Unlike a call, a comparison checks for no signals."""

    __lt__ = staticmethod(methodcaller("__enter__"))


def _assemble(*words: tuple[str, int]) -> bytes:
    return bytes(byte for name, argument in words for byte in (opmap[name], argument))


def _enter_by_comparing(code: CodeType) -> CodeType:
    """Replace each call of `__enter__` with as many words, so that no jump or handler moves."""
    high, low = divmod(len(code.co_consts), 256)
    cache = "CACHE", 0
    call = _assemble(("LOAD_SPECIAL", 0), ("CALL", 0), cache, cache, cache)
    if call not in code.co_code:
        return code
    comparison = _assemble(
        ("EXTENDED_ARG", high), ("LOAD_CONST", low), ("SWAP", 2), ("COMPARE_OP", _LESS_THAN), cache
    )
    return code.replace(
        co_code=code.co_code.replace(call, comparison), co_consts=(*code.co_consts, _Enter())
    )


def mend(code: CodeType) -> CodeType:
    """Most code has no handler, and copying it would slow the import."""
    constants = [mend(each) if type(each) is CodeType else each for each in code.co_consts]
    if any(map(is_not, constants, code.co_consts)):
        code = code.replace(co_consts=tuple(constants))
    if code.co_exceptiontable and opmap["JUMP_BACKWARD"] in code.co_code[::2]:
        code = _cover_jumps_back(code)
    if code.co_exceptiontable and sys.version_info[:2] == (3, 14):
        code = _enter_by_comparing(code)
    return code


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        code = super().get_code(fullname)
        return code and mend(code)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("pylog.") else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    """Mend the modules of pylog that load from now on.

    Other tools' import hooks come first, except pytest's, which takes all of a plugin's package.
    """
    for index, finder in enumerate(sys.meta_path):
        if finder is PathFinder or type(finder).__module__.startswith("_pytest."):
            sys.meta_path.insert(index, _Finder)
            return
