"""Mirrors in processes of their own: killed, fenced, signalled, and cut off from the cluster."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import pylog
from tests.support.clusters import heal
from tests.support.command_line import run
from tests.support.mirrors import contents, fill, has_caught_up, values
from tests.support.processes import wait_until

PATIENCE = 180


@contextmanager
def writing(topic):
    """Keeps appending, so that a mirror is always in the middle of something."""
    done = threading.Event()

    def write():
        seed = 0
        while not done.wait(0.02):
            fill(topic, 30, seed := seed + 1)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            done.set()
        writer.result()


def wait_for_progress(src, group, process):
    before = sum(src.group(group).offsets().values())

    def has_moved():
        assert process.poll() is None, process.stderr.read()
        return sum(src.group(group).offsets().values()) > before

    wait_until(has_moved, PATIENCE)


def wait_for_line(process, text):
    for line in process.stderr:
        print(process.pid, line)  # For the report of a failure.
        assert not line.startswith(b"FAIL"), "the client's own log would drown the mirror's"
        if text in line.decode():
            return
    pytest.fail(f"it ended without saying {text!r}")


@pytest.mark.slow
def test_killed_at_random_it_copies_each_record_once(ends, name, unique, start_mirror):
    src, dst, locations = ends
    chance, group = random.Random(8), unique("uplink")
    with writing(src.create_topic(name, partitions=3)):
        for _ in range(5):
            process = start_mirror(*locations, name, "-f", "--group", group)
            wait_for_progress(src, group, process)
            time.sleep(chance.random() * 0.2)
            process.kill()
            process.wait()
    run("mirror", *locations, name, "--group", group)
    assert contents(dst, name) == contents(src, name)


@pytest.mark.parametrize("is_busy", [True, False], ids=["busy", "idle"])
def test_a_second_copy_fences_the_first(any_store, location, tmp_path, name, start_mirror, is_busy):
    with pylog.open(tmp_path / "src") as src, ThreadPoolExecutor(1) as pool:
        fill(topic := src.create_topic(name, partitions=2), 10)
        first = pool.submit(pylog.mirror, src, any_store, follow=True)
        try:
            wait_until(lambda: first.done() or has_caught_up(src, name), PATIENCE)
            with writing(topic if is_busy else src.create_topic(f"other-{name}")):
                second = start_mirror(tmp_path / "src", location, name, "-f")
                with pytest.raises(pylog.Fenced, match="another copy of this mirror"):
                    first.result(PATIENCE)
            fill(topic, 10)
            wait_until(lambda: has_caught_up(src, name), PATIENCE)
            assert second.poll() is None
            assert contents(any_store, name) == contents(src, name)
        finally:
            src.close()


# It copies every topic, so no other test may be at work in its source: a trim would stop it.
@pytest.mark.parametrize(
    "ends",
    [
        "local",
        pytest.param("to_cluster", marks=pytest.mark.cluster),
        pytest.param("from_cluster", marks=[pytest.mark.cluster, pytest.mark.kafka]),
    ],
    indirect=True,
)
def test_it_follows_new_topics_and_partitions_until_sigterm(ends, unique, start_mirror):
    src, dst, locations = ends
    first, second = unique("first"), unique("second")
    fill(topic := src.create_topic(first), 10)
    process = start_mirror(*locations, "-f")

    def has_copied(*names):
        assert process.poll() is None, process.stderr.read()
        return all(has_caught_up(src, name) for name in names)

    wait_until(lambda: has_copied(first), PATIENCE)
    topic.grow(3)
    fill(topic, 30)
    fill(src.create_topic(second, partitions=2), 20)
    wait_until(lambda: has_copied(first, second), PATIENCE)
    process.terminate()
    assert process.wait(PATIENCE) == 0
    # The cluster may hold topics of earlier tests too, which the mirror rightly copies.
    local = dst if src.brokers() else src
    counts = {name: len(list(local.topic(name).read())) for name in local.topics()}
    assert (counts[first], counts[second]) == (40, 20)
    assert f"Copied {sum(counts.values()):,} records." in process.stderr.read().decode()
    for name in first, second:
        assert contents(dst, name) == contents(src, name)


def test_it_follows_a_topic_that_is_made_again_until_ctrl_c(store, path, tmp_path, start_mirror):
    store.create_topic("events").append_many([b"a", b"b"])
    process = start_mirror(path, tmp_path / "copy", "events", "-f")
    wait_until(lambda: has_caught_up(store, "events"))
    store.delete_topic("events")
    wait_for_line(process, "deleted at the source")
    store.create_topic("events").append(b"c")
    wait_until(lambda: has_caught_up(store, "events"))
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    with pylog.open(tmp_path / "copy") as copy:
        assert values(copy, "events") == [b"a", b"b", b"c"]


def test_it_waits_out_a_stopped_cluster_in_both_directions(
    cluster, cluster_url, tmp_path, name, start_mirror
):
    with pylog.open(tmp_path / "src") as src, pylog.open(cluster_url) as middle:
        middle.create_topic(name, partitions=3)
        up = start_mirror(tmp_path / "src", cluster_url, "-f")
        down = start_mirror(cluster_url, tmp_path / "dst", name, "-f", "--group", name)
        with writing(topic := src.create_topic(name, partitions=3)):
            wait_for_progress(middle, name, down)
            cluster.kill()
        fill(topic, 300)
        for process in up, down:
            wait_for_line(process, "waiting, and will try again")
        heal(cluster)
        for process in up, down:
            wait_for_line(process, "copying again")
        wait_until(lambda: has_caught_up(src, name), PATIENCE)
        expected = contents(src, name)
        with pylog.open(tmp_path / "dst") as dst:
            wait_until(lambda: len(contents(dst, name)) >= len(expected), PATIENCE)
            assert contents(dst, name) == expected
        assert contents(middle, name) == expected
