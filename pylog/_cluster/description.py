"""A topic at one moment, and the route by which the native encoder checks records against it."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import NoReturn

from pylog._cluster.metadata import Layout
from pylog._errors import Unsupported
from pylog._native import Route
from pylog._settings import MIB, PARTITIONERS, Settings


@dataclass(frozen=True, slots=True)
class Description:
    layout: Layout
    settings: Settings

    def refuse(self, what: str) -> NoReturn:
        """The native encoder calls this for a record that the client would alter."""
        raise Unsupported(f"Kafka's client cannot send {what}")

    def route(self) -> Route:
        """A Staging on it checks and places records just as one for a local store does."""
        return bare_route(self.layout.name, len(self.layout.partitions), self.settings, self)


def describe(route: Route) -> Description:
    assert isinstance(route.log, Description)
    return route.log


def bare_route(name: str, partitions: int, settings: Settings, owner: object) -> Route:
    """One that leads to no store. With no owner, it is for records that will not be sent."""
    return Route(
        log=owner,
        name=name,
        store=0,
        catalog_version=random.SystemRandom().getrandbits(32),
        timeout=0,
        partitions=partitions,
        partitioner=PARTITIONERS.index(settings.partitioner),
        requires_key=settings.compacts,
        codec=0,
        compress=None,
        batch_bytes=MIB,
        max_message_bytes=settings.max_message_bytes,
        fsync=False,
        segment_bytes=0,
        segment_ms=0,
        interval_bytes=0,
        capacity_bytes=0,
    )
