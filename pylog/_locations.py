"""Tell a cluster's URL from a path."""

from __future__ import annotations

import os
import re

from pylog._errors import Unsupported

# Also a URL that is misspelled or has been through pathlib, lest it become a directory.
_CLUSTER = re.compile(r"\s*kafka[a-z0-9+_-]*:/", re.IGNORECASE)


def is_cluster(location: str) -> bool:
    return _CLUSTER.match(location) is not None


def refuse_url(location: str | os.PathLike[str]) -> None:
    """For what works on files. The URL is not repeated, since it may hold a password."""
    if is_cluster(os.fsdecode(location)):
        raise Unsupported(
            "this works on files, not on a kafka:// URL; pylog mirror copies a cluster's topics "
            "to a directory, and back"
        )
