"""Put what a store gives into the form in which tools/golden.py notes what it should hold."""


def _text(data):
    return None if data is None else data.decode("latin-1")


def row_of(record):
    headers = [[name, _text(value)] for name, value in record.headers]
    return [record.offset, record.timestamp, _text(record.key), _text(record.value), headers]


def settings_of(topic, names):
    config = topic.config
    return {name: list(v) if isinstance(v := config[name], tuple) else v for name in names}


def commits_of(group):
    return sorted([*place, offset] for place, offset in group.offsets().items())


def partitions_in(held):
    for name, topic in held["topics"].items():
        for index, partition in enumerate(topic["partitions"]):
            yield name, index, partition
