"""Numbered writes that note what they were promised, and the check of a store against the notes."""

import shutil
from contextlib import contextmanager

import pylog

PLACES = [("left", 0), ("left", 1), ("right", 0)]
LAST_NUMBER = 200


def prepare(path, **config):
    """Leave a closed store with the ledger's topics. "right" is not synced by its appends."""
    with pylog.open(path) as store:
        store.create_topic("left", partitions=2, **config)
        store.create_topic("right", fsync=False, **config)
        store.create_topic("input").append_many([b""] * LAST_NUMBER)
        Ledger(store, lambda note: None).commit(0, [])
    return path


def value_of(number, size_bytes):
    return (b"%d " % number).ljust(size_bytes, b".")


class Ledger:
    """Numbers must rise. `note` gets (number, kind, places) before a write, and (number, outcome)
    after it."""

    def __init__(self, store, note):
        self._store = store
        self._note = note
        self._consumer = None

    @contextmanager
    def _noting(self, number, kind, places, outcome="durable"):
        self._note((number, kind, list(places)))
        try:
            yield
        except pylog.StorageError:
            self._note((number, "failed"))
            raise
        self._note((number, outcome))

    def join(self):
        if self._consumer is None:
            consumer = self._store.consumer("input", group="ledger")
            assert consumer.assignment() == [("input", 0)]
            self._consumer = consumer
        return self

    def commit(self, number, places=PLACES, size_bytes=300):
        """A transaction whose sequence and committed offset are both its number."""
        self.join()
        with (
            self._noting(number, "transaction", places),
            self._store.transaction(id="ledger", sequence=number) as transaction,
        ):
            for topic, partition in places:
                transaction.append(topic, value_of(number, size_bytes), partition=partition)
            transaction.commit_offsets(self._consumer, {("input", 0): number})

    def append(self, number, place, size_bytes=300):
        topic, partition = place
        with self._noting(number, "append", [place], "durable" if topic == "left" else "written"):
            self._store.topic(topic).append(value_of(number, size_bytes), partition=partition)

    def spread(self, number, size_bytes=300):
        with self._noting(number, "append", PLACES[:2]):
            self._store.topic("left").append_many([value_of(number, size_bytes)] * 2)


def contents(store):
    """The numbers in each place, the last sequence, and the group's offset."""
    held = {}
    for topic, partition in PLACES:
        records = list(store.topic(topic).read(partition=partition))
        assert [record.offset for record in records] == list(range(len(records)))
        held[topic, partition] = numbers = [int(record.value.split()[0]) for record in records]
        assert numbers == sorted(set(numbers))
    return held, store.last_sequence("ledger"), store.group("ledger").offsets()["input", 0]


def check(store, notes, *, failures_are_final=True):
    """Gives the numbers of the transactions that took effect."""
    held, sequence, offset = contents(store)
    begun = {note[0]: note[1:] for note in notes if len(note) == 3}
    outcomes = dict(note for note in notes if len(note) == 2)
    assert {number for numbers in held.values() for number in numbers} <= begun.keys()
    committed = []
    for number, (kind, places) in begun.items():
        found = sorted(place for place, numbers in held.items() if number in numbers)
        if outcomes.get(number) == "durable" or (found and kind == "transaction"):
            assert found == sorted(places), f"{kind} {number} is not whole"
        assert set(found) <= set(places)
        if found and kind == "transaction":
            assert not (failures_are_final and outcomes.get(number) == "failed")
            committed.append(number)
    assert sequence == offset == max(committed, default=0)
    return committed


def check_closed(path, notes, **options):
    """The same transactions count before and after recovery, and work goes on. Removes `path`."""
    with pylog.open(path, readonly=True) as store:
        committed = check(store, notes, **options)
    later = list(notes)
    with pylog.open(path) as store:
        assert check(store, notes, **options) == committed
        Ledger(store, later.append).commit(LAST_NUMBER)
    with pylog.open(path) as store:
        assert check(store, later, **options) == [*committed, LAST_NUMBER]
    shutil.rmtree(path)
    return committed
