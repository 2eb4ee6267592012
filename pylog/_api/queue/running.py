"""Call a handler for each of a queue's jobs, in one thread or several."""

from __future__ import annotations

import inspect
import queue
from collections.abc import Callable, Iterator

from pylog._api.queue.job import Job, give_back, has_ended, log
from pylog._base.errors import Closed, Fenced
from pylog._process import threads


def handle(handler: Callable[[Job], object], job: Job) -> None:
    """Raises only what should end the run: the store's failures, and what is no `Exception`."""
    try:
        result = handler(job)
    except BaseException as error:
        settle(job, error)
        if not isinstance(error, Exception):
            raise
        return
    if result is not None:
        refuse_unrun(job, result, "use a plain function, or pylog.aio for a coroutine")
    settle(job, None)


def refuse_unrun(job: Job, result: object, advice: str) -> None:
    """If the handler's result is work that is still to be done, return the job and raise."""
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        give_back(job)
        kind = type(result).__name__
        raise TypeError(f"the handler returned a {kind}, which nothing would run: {advice}")


def settle(job: Job, error: BaseException | None) -> None:
    """End the job as its handler's outcome says, unless the handler has ended it."""
    if isinstance(error, Exception):
        log.warning("%r failed%s", job, " after it ended" * has_ended(job), exc_info=error)
    try:
        job.__exit__(None, error, None)
    except (Fenced, Closed) as refusal:
        log.warning("%r was done, but may run again: %s", job, refusal)


def run_in_threads(
    count: int,
    jobs: Callable[[], Iterator[Job]],
    handler: Callable[[Job], object],
    halt: Callable[[], None],
) -> None:
    """The first failure, or an interrupt, halts them all, and is raised once they end."""
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work() -> None:
        try:
            for job in jobs():
                handle(handler, job)
        except BaseException as error:
            ended.put(error)
        else:
            ended.put(None)

    started, outcomes = [], []
    try:
        for _ in range(count):
            if (thread := threads.start(work, "pylog_worker")) is None:
                raise RuntimeError(f"cannot start {count} threads")
            started.append(thread)
        outcomes.append(ended.get())
    finally:
        halt()
        for thread in started:
            thread.join()
    while not ended.empty():
        outcomes.append(ended.get())
    for failure in filter(None, outcomes):
        raise failure
