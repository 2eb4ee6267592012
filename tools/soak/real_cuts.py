"""Cut the power under real processes on a real ext4, by copying its image while it is mounted.

A plain copy would race with write-back, and could hold a later block without an earlier one that
was flushed. Freezing the filesystem would sync it, and hide every missing fsync. So the image lies
on an outer filesystem, and that one is frozen: to the inner ext4, its disk has stopped answering.
The copy then holds just the writes that the disk had taken, and none of the inner page cache.
"""

from __future__ import annotations

import random
import shutil
from contextlib import ExitStack
from pathlib import Path

from tools.faults import mounts
from tools.soak.load.actors import WRITING
from tools.soak.load.audit import Auditor
from tools.soak.load.contents import create_store
from tools.soak.load.crew import Crew
from tools.soak.stage import Skipped, Tally

_DISK_MIB = 32
_PAUSE = 0.01


def _cut(crew: Crew, outer: Path, image: Path, copy: Path) -> None:
    with mounts.frozen(outer):
        crew.kill(WRITING)
        shutil.copyfile(image, copy)
        if image.read_bytes() != copy.read_bytes():
            raise RuntimeError("this kernel's loop device writes to a frozen filesystem")
    crew.reap(WRITING)


def run(amount: int, seed: int, scratch: Path) -> Tally:
    """Each copy is the disk of the next round, so the store ages through all the cuts."""
    chance = random.Random(seed)
    outer, inner, copy = scratch / "outer", scratch / "inner", scratch / "copy.img"
    image, path = outer / "disk.img", inner / "store"
    with ExitStack() as stack:
        try:
            outer_image = mounts.make_ext4(scratch / "outer.img", 4 * _DISK_MIB)
            stack.enter_context(mounts.mounted_image(outer_image, outer))
            with mounts.frozen(outer):
                pass
        except mounts.CannotMount as refusal:
            raise Skipped(f"cannot mount and freeze ext4 here ({refusal})") from None
        with mounts.mounted_image(mounts.make_ext4(image, _DISK_MIB), inner):
            create_store(path)

        crew = Crew(WRITING, path, scratch, chance, _PAUSE)
        auditor = Auditor(path, crew.notes)
        for done in range(amount + 1):
            with mounts.mounted_image(image, inner), crew:
                auditor.audit("cut", readonly=True)
                # Otherwise the actors race to recover the store, and the cut may come amid that.
                if done % 2 or done == amount:
                    auditor.audit("cut")
                crew.start()
                if done == amount:
                    crew.wait_for_steps(WRITING, 1)
                    crew.close()
                    auditor.audit("killed")
                    break
                aim = chance.choice(list(WRITING))
                crew.wait_for_steps([aim], chance.choice([1, 10, 30]) + chance.randrange(5))
                _cut(crew, outer, image, copy)
            image.unlink()  # Its loop device may linger, and must not write into the next image.
            shutil.copyfile(copy, image)
        crew.check()
    return auditor.tally(amount)
