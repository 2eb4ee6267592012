"""An interrupt reaches the with-blocks around it, on Python 3.13 and 3.14 too."""

import subprocess
import sys

import pytest

from pylog._process import threads

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] not in [(3, 13), (3, 14)], reason="other versions do not have the faults"
)

COUNT_UNMENDED = """
import dis, gc, importlib, pkgutil, types, pylog

for module in pkgutil.walk_packages(pylog.__path__, "pylog."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

def unmended(code):
    bytecode = dis.Bytecode(code)
    covered = {at for entry in bytecode.exception_entries for at in range(entry.start, entry.end)}
    steps = [step for step in bytecode if step.opname not in ("EXTENDED_ARG", "NOT_TAKEN")]
    loops = {step.start_offset for step in steps if step.opname == "FOR_ITER"} & covered
    jumps = sum(
        jump.opname == "JUMP_BACKWARD" and jump.end_offset - 2 not in covered
        and (jump.argval in loops or "POP_JUMP" in condition.opname and before.offset in covered)
        for before, condition, jump in zip(steps, steps[1:], steps[2:])
    )
    entries = sum((step.opname, step.argrepr) == ("LOAD_SPECIAL", "__enter__") for step in steps)
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return jumps + entries + sum(map(unmended, inner))

codes = [each.__code__ for each in gc.get_objects() if type(each) is types.FunctionType]
own = [code for code in codes if code.co_filename.startswith(pylog.__path__[0])]
before_the_hook = pylog.__file__, pylog._process.bytecode.__file__
own = [code for code in own if code.co_filename not in before_the_hook]
print(len(own), sum(map(unmended, own)))
"""

COUNT_HELD = """
import signal, threading
from itertools import repeat
from pylog._process.bytecode import mend

def spin(lock):
    {}

spin.__code__, held = mend(spin.__code__), []
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(200):
    lock = threading.Lock()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        spin(lock)
    except KeyboardInterrupt:
        held.append(lock.locked())
print(len(held), sum(held))
"""

SPINS = {
    "while": ["with lock:", " while lock: pass"],
    "for and if": ["with lock:", " for item in repeat(0):", "  if item: return"],
    "for and is": ["with lock:", " for item in repeat(None):", "  if item is not None: return"],
    "a long jump": ["with lock:", " for item in repeat(0):", *["  item += 0"] * 99, "  if item: 1"],
    "a comprehension": ["with lock:", " [item for item in repeat(0) if item]"],
    "a chain": ["with lock:", " [item for item in repeat(0) if 0 < item < 9]"],
    "entering": ["while True:", " with lock: pass"],
    "many constants": [*(f"item = {n}.5" for n in range(300)), "while True:", " with lock: pass"],
}


def numbers_from(program):
    output = subprocess.check_output([sys.executable, "-c", program], timeout=120)
    return [int(word) for word in output.split()]


@pytest.mark.parametrize("shape", SPINS)
def test_an_interrupt_releases_the_lock(shape):
    assert numbers_from(COUNT_HELD.format("\n    ".join(SPINS[shape]))) == [200, 0]


def test_modules_are_mended_under_pytest_too():
    assert type(threads.__loader__).__module__ == "pylog._process.bytecode"


def test_every_module_is_mended_as_it_loads():
    functions, unmended = numbers_from(COUNT_UNMENDED)
    assert functions > 1000 and unmended == 0
