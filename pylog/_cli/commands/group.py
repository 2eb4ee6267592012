"""`pylog group`: show consumer groups, and move or delete their offsets."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import click

import pylog
from pylog._api.group import group_not_found, preview_seek
from pylog._api.places import Place
from pylog._api.store import store_backend
from pylog._brokerdir.store import BrokerStore
from pylog._cli import preview
from pylog._cli.input import spelling
from pylog._cli.output import terminal
from pylog._cli.stores import Location, location_argument
from pylog._local.store import LocalStore

_name_argument = click.argument("name", metavar="GROUP")


def _ends(store: pylog.Store, name: str) -> dict[int, int]:
    """Return each partition's end offset, or nothing if the topic has just been deleted."""
    with suppress(pylog.TopicNotFound):
        # describe() raises on damage, though lag() does not.
        if isinstance(local := store_backend(store), LocalStore):
            with local.storage.log(name).existing() as log:
                return {each.index: each.view().end for each in log.partitions()}
        if isinstance(local, BrokerStore):
            return {each.index: each.view().end for each in local.partitions_here(name)}
        return {index: info.end for index, info in store.topic(name).describe().items()}
    return {}


def _summarize(store: pylog.Store, group: pylog.Group) -> dict[str, Any]:
    members, offsets, lag = group.members(), group.offsets(), group.lag()
    ends = {name: _ends(store, name) for name in {name for name, _ in lag}}
    owners = {place: member.id for member in members for place in member.assignment}
    backend, elsewhere = store_backend(store), {}
    if isinstance(backend, BrokerStore):
        elsewhere = backend.open_group(group.name).offsets_elsewhere()
    return {
        "name": group.name,
        "lag": None if elsewhere else sum(lag.values()),
        "members": [{"id": each.id, "host": each.host, "pid": each.pid} for each in members],
        "partitions": [
            {
                "topic": place[0],
                "partition": place[1],
                "committed": offsets.get(place, elsewhere.get(place)),
                "end": ends.get(place[0], {}).get(place[1]),
                "lag": behind,
                "member": owners.get(place),
            }
            for place, behind in (lag | dict.fromkeys(elsewhere)).items()
        ],
    }


def _lag(facts: dict[str, Any]) -> str:
    return "unknown" if facts["lag"] is None else f"{facts['lag']:,}"


def _report(group: pylog.Group, facts: dict[str, Any], removed: str | None, as_json: bool) -> None:
    preview.report({"group": group.name} | facts, removed, as_json)
    if members := not facts["executed"] and len(group.members()):
        terminal.note(f"Its {terminal.count(members, 'member')} must stop first.")


@click.group("group")
def command() -> None:
    """Show consumer groups, and move or delete their offsets.

    DIR is a directory, or a kafka://host:port URL.

    \b
    Examples:
      pylog group list data
      pylog group show data billing
      pylog group seek data billing --to 2h --execute
    """


@command.command("list")
@location_argument()
@terminal.json_option
def list_groups(location: Location, as_json: bool) -> None:
    """List the groups, with how far each is behind.

    \b
    Examples:
      pylog group list data
      pylog group list data --json | jq '.[] | select(.lag > 1000).name'
    """
    with location.open_existing() as store:
        groups = []
        for name in store.groups():
            with suppress(pylog.GroupNotFound):  # It has just been deleted.
                groups.append(_summarize(store, store.group(name)))
    if as_json:
        terminal.print_json(groups)
        return
    rows = []
    for group in groups:
        topics = ", ".join(sorted({each["topic"] for each in group["partitions"]}))
        rows.append((group["name"], len(group["members"]), _lag(group), topics or None))
    terminal.print_table(["Group", ">Members", ">Lag", "Topics"], rows)


@command.command()
@location_argument()
@_name_argument
@terminal.json_option
def show(location: Location, name: str, as_json: bool) -> None:
    """Show a group's offsets, lag and members.

    \b
    Examples:
      pylog group show data billing
      pylog group show data billing --json | jq .lag
    """
    with location.open_existing() as store:
        summary = _summarize(store, store.group(name))
    if as_json:
        terminal.print_json(summary)
        return
    members = summary["members"]
    terminal.line(f"Group {name}, {terminal.count(len(members), 'member')}, lag {_lag(summary)}")
    terminal.line()
    rows = [[*(each | {"lag": _lag(each)}).values()] for each in summary["partitions"]]
    terminal.print_table(["Topic", ">Partition", ">Committed", ">End", ">Lag", "Member"], rows)
    terminal.print_section(["Member", "Host", ">PID"], [[*each.values()] for each in members])


@preview.destructive(command)
@_name_argument
@click.option(
    "--to",
    "place",
    type=spelling.PLACE,
    required=True,
    help="earliest, latest, an offset, PARTITION:OFFSET pairs, a time or an age.",
)
@click.option("--topic", metavar="TOPIC", help="Only this one. A new group needs it.")
def seek(
    location: Location, name: str, place: Place, topic: str | None, execute: bool, as_json: bool
) -> None:
    """Move a group's offsets, while it has no member.

    \b
    Examples:
      pylog group seek data billing --to earliest
      pylog group seek data billing --to 0:5000 --topic orders --execute
    """
    with location.open_to_change(execute=execute) as store:
        group = store.group(name)
        before = group.offsets()
        topics = [topic] if topic else store_backend(store).open_group(name).topics(before)
        if not topics:
            raise ValueError(f"group {name!r} has no topic yet: name one with --topic")
        if len(topics) > 1 and isinstance(place, int | dict):
            raise ValueError(f"group {name!r} reads {', '.join(topics)}: name one with --topic")
        spelling.check_unambiguous(place, store.topic(topics[0]).partitions)
        after = preview_seek(group, place, topic)
        if execute:
            group.seek(after)
        moves = [(*where, before.get(where), offset) for where, offset in after.items()]
        if not as_json:
            terminal.print_table(["Topic", ">Partition", ">From", ">To"], moves)
        rows = [dict(zip(("topic", "partition", "from", "to"), m, strict=True)) for m in moves]
        _report(group, {"executed": execute, "partitions": rows}, None, as_json)


@preview.destructive(command)
@_name_argument
def delete(location: Location, name: str, execute: bool, as_json: bool) -> None:
    """Forget a group and its offsets, while it has no member.

    \b
    Examples:
      pylog group delete data billing
      pylog group delete data billing --execute
    """
    with location.open_to_change(execute=execute) as store:
        group = store.group(name)
        # A cluster lists its groups only while every coordinator is up, so that comes second.
        if not (offsets := len(group.offsets())) and name not in store.groups():
            raise group_not_found(name)
        if execute:
            group.delete()
        removed = f"group {name!r} with its {terminal.count(offsets, 'offset')}"
        _report(group, {"executed": execute, "offset_count": offsets}, removed, as_json)
