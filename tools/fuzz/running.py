"""Run one target in a process of its own, and make sense of what libFuzzer prints."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tools.fuzz import building, seeds
from tools.fuzz.parsers import PARSERS
from tools.soak.stage import Failure, Skipped, Tally

C_TARGETS = ("batches", "segment", "journal", "recovery")
PYTHON_TARGETS = ("logs", "metadata", "requests", "queues", "internals")
SANITIZED_TARGETS = (*C_TARGETS, *PYTHON_TARGETS)
TARGETS = (*SANITIZED_TARGETS, *PARSERS)

_FINDINGS = building.OUTPUT / "findings"
_LIMITS = ("-max_len=8192", "-timeout=120", "-rss_limit_mb=2048")
_REPORT_LINES = 60
_PROGRESS = re.compile(r"^#\d+\s")


def _command(target: str) -> tuple[list[str], dict[str, str]]:
    """Return the target's command and environment, or raise Skipped."""
    if target not in PARSERS and (reason := building.why_no_clang()):
        raise Skipped(reason)
    # Older sanitizers fail at start where the kernel spreads addresses widely.
    is_fixable = subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0
    # libFuzzer limits peak memory, which a child takes over from this process. A shell's does not.
    prefix = ["sh", "-c", '"$@"; exit', "sh", *(["setarch", "-R"] if is_fixable else [])]
    environment = {**os.environ, "UBSAN_OPTIONS": "print_stacktrace=1"}
    if target in C_TARGETS:
        return [*prefix, str(building.program(target))], environment
    if (runtime := building.atheris_runtime()) is None:
        raise Skipped("atheris is not installed; the dev extra has it for Python 3.11 to 3.13")
    environment |= {
        "PYTHONPATH": str(building.ROOT),
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if target in PARSERS:
        return [*prefix, sys.executable, "-m", "tools.fuzz.one_parser", target], environment
    environment |= {
        "PYTHONMALLOC": "malloc",  # So that the sanitizer knows where each object ends.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32",
    }
    python = [sys.executable, "-m", "tools.fuzz.in_python", target, str(building.extension())]
    return [*prefix, "env", f"LD_PRELOAD={runtime}", *python], environment


def _libfuzzer(target: str, scratch: Path, *arguments: str) -> str:
    """Run libFuzzer and return its output. A finding raises Failure."""
    command, environment = _command(target)
    _FINDINGS.mkdir(parents=True, exist_ok=True)
    command += [*_LIMITS, f"-artifact_prefix={_FINDINGS}/{target}-", *arguments]
    ended = subprocess.run(
        command, cwd=scratch, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = ended.stdout.decode(errors="replace")
    if ended.returncode == 0:
        return output
    lines = [line[:200] for line in output.splitlines() if not _PROGRESS.match(line)]
    if saved := re.search(r"Test unit written to (.+)", output):
        lines.append(f"To repeat it: python -m tools.fuzz {target} --input {saved[1]}")
    raise Failure("\n".join([f"fuzzing {target} found a fault:", *lines[-_REPORT_LINES:]]))


def _last_number(pattern: str, output: str) -> int:
    return int(re.findall(pattern, output)[-1])


def fuzz(target: str, seed: int, scratch: Path, *, seconds: int = 0, runs: int = -1) -> Tally:
    """Start from fresh seeds, and stop at whichever limit is given."""
    corpus = scratch.resolve() / "corpus"
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True)
    for number, content in enumerate(seeds.for_target(target, scratch)):
        (corpus / f"seed-{number:03d}").write_bytes(content)
    # To libFuzzer, seed 0 means any.
    options = f"-seed={seed + 1}", f"-max_total_time={seconds}", f"-runs={runs}", "-reload=0"
    output = _libfuzzer(target, scratch, *options, str(corpus))
    counts = {
        "executions": _last_number(r"Done (\d+) ", output),
        "edges": (edges := _last_number(r"DONE +cov: (\d+)", output)),
        "executions to the last new edge": int(
            re.findall(rf"#(\d+)\s+\w+ +cov: {edges} ", output)[0]
        ),
    }
    return Tally(done=_last_number(r"Done \d+ (?:runs )?in (\d+) second", output), counts=counts)


def repeat(target: str, finding: Path, scratch: Path) -> None:
    _libfuzzer(target, scratch, str(finding.resolve()))
