"""Tell a cluster's URL from a path."""

from __future__ import annotations

import os
import re

from pylog._errors import Unsupported

# Also a URL that is misspelled or has been through pathlib, lest it become a directory.
_CLUSTER = re.compile(r"\s*(kafka[a-z0-9+_-]*:/|[a-z][a-z0-9+_-]*://)", re.IGNORECASE)
# As Kafka's own tools take them. A shorter number is more likely the end of a time.
_ADDRESS = r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{4,5}"
_ADDRESSES = re.compile(f"{_ADDRESS}(?:,{_ADDRESS})*")


def is_cluster(location: str) -> bool:
    return _CLUSTER.match(location) is not None


def refuse_bare_address(location: str) -> None:
    """Otherwise records meant for a cluster would go to a new directory of that name."""
    if _ADDRESSES.fullmatch(location) and not os.path.exists(location):
        raise ValueError(
            f"{location} looks like a broker's address: write kafka://{location} for a cluster, "
            "or the whole path for a directory"
        )


def refuse_url(location: str | os.PathLike[str]) -> None:
    """For what works on files. The URL is not repeated, since it may hold a password."""
    if is_cluster(os.fsdecode(location)):
        raise Unsupported(
            "this works on files, not on a kafka:// URL; pylog mirror copies a cluster's topics "
            "to a directory, and back"
        )
