"""Run a test's function in a real child process."""

import gc
import multiprocessing
import os
import signal
import time

_FORK = multiprocessing.get_context("fork")


class Children:
    """Forked children, all killed when the test ends."""

    def __init__(self):
        self._started = []

    def start(self, function, *arguments):
        child = _FORK.Process(target=function, args=arguments)
        # Were it to collect an earlier test's Kafka client, whose threads it lacks, it would hang.
        gc.freeze()
        try:
            child.start()
        finally:
            gc.unfreeze()
        self._started.append(child)
        return child

    def run(self, function, *arguments, timeout=120):
        """Gives the exit code, which is minus the signal's number for a killed child."""
        child = self.start(function, *arguments)
        child.join(timeout)
        assert child.exitcode is not None, "the child hangs"
        return child.exitcode

    def kill_all(self):
        for child in self._started:
            child.kill()
            child.join()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result
