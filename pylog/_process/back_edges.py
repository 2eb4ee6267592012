"""Make Ctrl-C run the with-blocks and finally-clauses of pylog's own code on Python 3.13.

That version checks for signals at a loop's jump back, but leaves the jump out of the exception
table if it follows a condition. An interrupt there would leave a lock held for good:
https://github.com/python/cpython/issues/130279
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from opcode import opmap
from operator import is_not
from types import CodeType

_CONDITIONS = {number for name, number in opmap.items() if name.startswith("POP_JUMP_IF")}
# The table's numbers have six bits to a byte. Each entry is a start, a size, a handler and a depth.
_DIGIT, _CONTINUES, _BEGINS_ENTRY = 0x3F, 0x40, 0x80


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


def _mend_table(code: CodeType) -> bytes:
    """Extend each entry that ends between a condition and its jump back. Both take two words."""
    numbers, opcodes = list(_numbers(code.co_exceptiontable)), code.co_code[::2]
    starts, table = set(numbers[::4]), bytearray()
    for at in range(0, len(numbers), 4):
        start, size, *handling = numbers[at : at + 4]
        end = start + size
        if end not in starts and opcodes[end - 2] in _CONDITIONS:
            jump = end + (opcodes[end] == opmap["EXTENDED_ARG"])
            if opcodes[jump] == opmap["JUMP_BACKWARD"]:
                end = jump + 2
        table += _encode([start, end - start, *handling])
    return bytes(table)


def mend(code: CodeType) -> CodeType:
    """Most code has no loop with a handler, and copying it would slow the import."""
    constants = [mend(each) if type(each) is CodeType else each for each in code.co_consts]
    if code.co_exceptiontable and opmap["JUMP_BACKWARD"] in code.co_code[::2]:
        code = code.replace(co_exceptiontable=_mend_table(code))
    if any(map(is_not, constants, code.co_consts)):
        code = code.replace(co_consts=tuple(constants))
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
    """Mend the modules of pylog that load from now on. Other tools' import hooks come first."""
    if PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
