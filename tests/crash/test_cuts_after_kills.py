"""What a killed process left unsynced must be synced before the next one builds on it."""

import pylog
from tools.faults.disk import Disk


def test_no_segment_is_deleted_on_the_word_of_a_trim_that_was_never_synced(
    no_background, path, tmp_path
):
    with pylog.open(path) as store:
        topic = store.create_topic("events", segment_bytes=1024)
        for _ in range(3):
            topic.append(bytes(800))
    with Disk(path).recording(pages=True) as disk, pylog.open(path) as store:
        store.topic("events").trim(2)
    written = next(
        moment
        for moment in disk.moments()
        if (moment.last.name, moment.last.path.name) == ("write", "pylog.state")
    )
    heir = written.resume(tmp_path / "heir")
    with heir.recording(), pylog.open(heir.root) as store:
        store.topic("events").maintain()
        assert len(list(heir.root.glob("events-0/*.log"))) == 1
        moment = heir.now()
    after = moment.restore(tmp_path / "after", lambda changed: changed.name != "pylog.state")
    with pylog.open(after) as store:
        assert [record.offset for record in store.topic("events").read()] == [2]
