"""Measure the branch coverage of csrc/, from the C tests and the Python tests that drive it.

Works on a copy of the tree in build/coverage, so that the installed extension stays as it is. A
process that gets SIGKILL writes no counters, so the figure errs on the low side.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build" / "coverage"
LEAST_PERCENT = 90
TESTS = (
    "tests/aio",
    "tests/api",
    "tests/cli/questions/test_searching.py",
    "tests/cli/questions/test_stats.py",
    "tests/crash/test_commit_faults.py",
    "tests/crash/test_damage.py",
    "tests/crash/test_durability.py",
    "tests/crash/test_failing_calls.py",
    "tests/crash/test_mapped_appends.py",
    "tests/crash/test_no_memory.py",
    "tests/crash/test_sharing.py",
    "tests/crash/test_stopped.py",
    "tests/format/test_checksum.py",
    "tests/format/test_codecs.py",
    "tests/local",
    "tests/log",
    "tests/native",
    "tests/process",
    "tests/serve/test_failures.py",
    "tests/serve/test_producing.py",
    "tests/serve/test_readonly.py",
    "tests/surface/test_values.py",
)
# Without -O0, the compiler's branches would be counted in place of the source's.
_FLAGS = "--coverage -fprofile-update=atomic -O0"
# Counters are saved by a destructor, which neither os._exit nor a fatal signal runs.
_SAVER = """
void __gcov_dump(void), __gcov_reset(void);
int __real_raise(int);
void save_counters(void) { __gcov_dump(); __gcov_reset(); }
int __wrap_raise(int number) { save_counters(); return __real_raise(number); }
"""
_SAVING = "--coverage", f"{COPY}/saver.o", "-Wl,--wrap=raise"
_SITE = """
import ctypes, os, sys

def save_and_exit(status, leave=os._exit):
    if engine := sys.modules.get("pylog._native._engine"):
        getattr(ctypes.PyDLL(engine.__file__), "save_counters", int)()
    leave(status)

os._exit = save_and_exit
"""


def _run(*command: str | Path) -> None:
    settings = {"CC": "gcc", "PYLOG_CFLAGS": _FLAGS, "LDFLAGS": " ".join(_SAVING)}
    environment = {**os.environ, **settings, "PYTHONPATH": str(COPY)}
    if status := subprocess.run(command, cwd=COPY, env=environment).returncode:
        sys.exit(status)


def _copy_tree() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    left_out = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, COPY, ignore=left_out)
    (COPY / "sitecustomize.py").write_text(_SITE)
    (COPY / "saver.c").write_text(_SAVER)
    _run("gcc", "-fPIC", "-c", "saver.c")


def _run_c_tests() -> None:
    """Link the C tests with the extension's objects, so that both add to the same counters."""
    engine = set(COPY.glob("objects/csrc/*/*.o")) - set(COPY.glob("objects/csrc/python/*.o"))
    sources = [*COPY.glob("tests/c/*.c"), *engine]
    flags = [*_FLAGS.split(), *_SAVING, "-o", "objects/tests-c"]
    _run("gcc", "-std=c11", "-D_GNU_SOURCE", "-iquotecsrc", "-pthread", *flags, *sources)
    _run(COPY / "objects" / "tests-c")


def main(tests: list[str]) -> None:
    _copy_tree()
    _run(sys.executable, "setup.py", "--quiet", "build_ext", "--inplace", "--build-temp=objects")
    _run_c_tests()
    pytest = sys.executable, "-m", "pytest", "--quiet", "--numprocesses=3", "--dist=worksteal"
    _run(*pytest, "-m", "not cluster and not kafka", *(tests or TESTS))
    _run(
        *(sys.executable, "-m", "gcovr", "objects", "--filter=csrc/"),
        *("--txt", "--txt-metric=branch", "--print-summary", "--html-details=report/"),
        "--gcov-suspicious-hits-threshold=0",  # Each child counts its parent's hits again.
        f"--fail-under-branch={LEAST_PERCENT}",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
