"""An interrupt at a loop's jump back reaches the handlers around the loop, on Python 3.13 too."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info[:2] != (3, 13), reason="only 3.13 has the fault")

COUNT_UNCOVERED = """
import dis, gc, importlib, pkgutil, types, pylog

for module in pkgutil.walk_packages(pylog.__path__, "pylog."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

def uncovered(code):
    bytecode = dis.Bytecode(code)
    covered = {at for entry in bytecode.exception_entries for at in range(entry.start, entry.end)}
    steps = [step for step in bytecode if step.opname != "EXTENDED_ARG"]
    return sum(
        step.opname == "JUMP_BACKWARD" and step.end_offset - 2 not in covered
        and before.opname.startswith("POP_JUMP") and before.offset in covered
        for before, step in zip(steps, steps[1:])
    ) + sum(uncovered(each) for each in code.co_consts if isinstance(each, types.CodeType))

codes = [each.__code__ for each in gc.get_objects() if type(each) is types.FunctionType]
own = [code for code in codes if code.co_filename.startswith(pylog.__path__[0])]
print(len(own), sum(map(uncovered, own)))
"""

SPIN = """
import signal, threading
from pylog._process.back_edges import mend

def spin(lock):
    with lock:
        while lock:
            pass

spin.__code__ = mend(spin.__code__)
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    spin(lock := threading.Lock())
except KeyboardInterrupt:
    print(lock.locked())
"""


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)


def test_an_interrupted_loop_releases_its_lock():
    assert output_of(SPIN) == "False\n"


def test_every_module_is_mended_as_it_loads():
    functions, uncovered = map(int, output_of(COUNT_UNCOVERED).split())
    assert functions > 1000 and uncovered == 0
