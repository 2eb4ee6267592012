import pytest


@pytest.fixture
def outputs(store):
    """Two topics to write to, and a function that gives all their values."""
    topics = store.create_topic("left", partitions=2), store.create_topic("right", fsync=False)
    return lambda: sorted(record.value for topic in topics for record in topic.read())


@pytest.fixture
def consumer(store):
    """The only member of the group "workers", with four records waiting in two partitions."""
    store.create_topic("input", partitions=2).append_many([b"0", b"1", b"2", b"3"])
    with store.consumer("input", group="workers") as member:
        yield member
