"""Ctrl-C at any moment leaves no lock held and the store usable."""

import random
import signal

import pytest

import pylog
from pylog._native import files, status
from tests.support.stored import numbered, values_of

CALLS = {
    "append": lambda store, topic: topic.append_many(numbered(20)),
    "read": lambda store, topic: (values_of(topic), topic.get(3, partition=0)),
    "trim": lambda store, topic: (topic.append_many(numbered(20)), topic.trim("latest")),
    "configure": lambda store, topic: topic.configure(index_interval_bytes=100),
    "create and delete": lambda store, topic: (
        store.create_topic("other", exist_ok=True),
        store.delete_topic("other"),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_at_a_random_moment_leaves_the_store_usable(children, path, name):
    def interrupt_again_and_again():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        rng = random.Random(7)
        with pylog.open(path, timeout=60) as store:
            topic = store.create_topic("events", partitions=2, segment_bytes=2048, fsync=False)
            topic.append_many(numbered(20))
            for _ in range(40):
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3), 0.5)
                    while True:
                        CALLS[name](store, topic)
                except KeyboardInterrupt:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                CALLS[name](store, topic)
            assert set(values_of(topic)) <= set(numbered(20))

    assert children.run(interrupt_again_and_again) == 0


def test_a_traceback_kept_by_a_prompt_does_not_keep_a_lock(no_background, path, monkeypatch):
    """A signal that arrives during the system call that locks is raised just after it."""

    def lock_and_be_interrupted(function, *arguments, **options):
        status.call(function, *arguments, **options)
        if function is files.lib.pl_hold_try:
            raise KeyboardInterrupt

    with pylog.open(path, timeout=1) as store:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
            patch.setattr(files, "call", lock_and_be_interrupted)
            store.create_topic("events")
        assert store.create_topic("events").append(b"") == (0, 0)
        del kept
