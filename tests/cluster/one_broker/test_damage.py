"""A broker serves its files' bytes unchecked, so the reader must check them."""

import pytest

import pylog


def test_a_scan_gives_what_precedes_a_damaged_batch_and_then_raises(broker, unique):
    with pylog.open(broker.url) as store:
        topic = store.create_topic(unique("events"))
        for value in (b"first", b"second", b"third"):
            topic.append(value)
        (log,) = (broker.nodes[0].log_dir / f"{topic.name}-0").glob("*.log")
        with log.open("r+b") as file:
            file.seek(file.read().index(b"second"))
            file.write(b"S")
        records = iter(topic.read())
        assert next(records).value == b"first"
        for call in (lambda: next(records), lambda: topic.get(1)):
            with pytest.raises(pylog.CorruptLog, match="CRC"):
                call()
        assert topic.get(2).value == b"third"
