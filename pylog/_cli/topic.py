"""`pylog topic`: create, show, change and delete topics."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

import pylog
from pylog._api.places import Place
from pylog._api.store import ONE_UNLESS_IT_EXISTS
from pylog._api.topic import refuse_internal
from pylog._cli import output, spelling
from pylog._cli.stores import directory_argument, note_preview, open_existing, previewed
from pylog._maintenance import preview
from pylog._maintenance.preview import Preview
from pylog._settings import (
    MOST_PARTITIONS,
    Settings,
    check_config,
    check_topic_name,
    merge,
    resolve,
)
from pylog._storage.broker.storage import BrokerStorage
from pylog._store import LocalStore
from pylog._topics.topic import LocalTopic

_WORDS = {"true": True, "false": False, "none": None, "null": None, "": None}
_DURATIONS = {unit: spelling.duration_ms(f"1{unit}") for unit in ("d", "h", "m", "s", "ms")}
_SIZES = {unit: spelling.size_bytes(f"1{unit}") for unit in ("GiB", "MiB", "KiB", "")}
_REMOVAL_SETTINGS = re.compile("retention|retain_for|cleanup_policy|min_compaction_lag")
_UNLIMITED_AT_MINUS_ONE = ("retention_ms", "retention_bytes")  # As Kafka spells it.

_name_argument = click.argument(
    "name", metavar="TOPIC", type=spelling.Spelled(check_topic_name, "topic")
)
_settings_argument = click.argument("settings", metavar="[SETTING=VALUE...]", nargs=-1)
_partitions_option = click.option(
    "--partitions",
    type=click.IntRange(1, MOST_PARTITIONS),
    metavar="N",
    help="How many partitions it has.",
)


def _parse_value(name: str, text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if name == "retain_for":
        return [group.strip() for group in text.split(",")]
    if text.removeprefix("-").isdecimal():
        return None if text == "-1" and name in _UNLIMITED_AT_MINUS_ONE else int(text)
    if name.endswith("_ms"):
        return spelling.duration_ms(text)
    if name.endswith("_bytes"):
        return spelling.size_bytes(text)
    return float(text) if text.replace(".", "", 1).isdecimal() else text


def _parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        name = name.strip().replace(".", "_").replace("-", "_")
        if not equals:
            raise click.UsageError(f"{setting!r} is not of the form SETTING=VALUE")
        if name == "partitions":
            raise click.UsageError("give the number of partitions with --partitions")
        try:
            config |= check_config({name: _parse_value(name, text.strip())})
        except (TypeError, ValueError) as error:
            raise click.UsageError(f"{output.escape(setting)}: {error}") from None
    return config


def _spell(name: str, value: Any) -> str:
    """As `_parse_value` takes it back."""
    if value and name.endswith(("_ms", "_bytes")):
        units = _DURATIONS if name.endswith("_ms") else _SIZES
        return next(f"{value // size}{unit}" for unit, size in units.items() if value % size == 0)
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return value if isinstance(value, str) else str(value).lower()


def _summarize(topic: pylog.Topic) -> dict[str, Any]:
    is_brokers_copy = isinstance(topic, LocalTopic) and isinstance(
        topic._log.storage, BrokerStorage
    )
    partitions = topic.describe()
    return {
        "name": topic.name,
        "id": topic.id,
        "size_bytes": sum(info.size_bytes for info in partitions.values()),
        "partitions": [
            {"partition": index, **dataclasses.asdict(info)} for index, info in partitions.items()
        ],
        # A broker keeps its settings elsewhere.
        "config": {} if is_brokers_copy else topic.config,
    }


def _amount(outcome: Preview) -> str:
    records, size_bytes = outcome.removed
    least = "" if outcome.complete else "at least "
    return f"{least}{output.count(records, 'record')} ({output.size(size_bytes)})"


def _report(name: str, outcome: Preview, execute: bool, as_json: bool, text: str = "") -> None:
    if as_json:
        facts = {"topic": name, "executed": execute, "complete": outcome.complete}
        output.print_json(facts | outcome.removed._asdict())
    else:
        verb = "Removed" if execute else "Would remove"
        output.line(f"{verb} {text}{_amount(outcome)}{'' if text else f' from {name!r}'}.")
    if not execute:
        note_preview()


@click.group("topic")
def command() -> None:
    """Create, show, change and delete topics.

    \b
    Examples:
      pylog topic create data orders --partitions 4 retention_ms=7d
      pylog topic show data orders
      pylog topic trim data orders --before 30d --execute
    """


@command.command()
@directory_argument
@_name_argument
@_settings_argument
@_partitions_option
@click.option("--exist-ok", is_flag=True, help="Accept a topic that exists and matches.")
def create(
    directory: str, name: str, settings: Sequence[str], partitions: int | None, exist_ok: bool
) -> None:
    """Create a topic, and the store if it is missing.

    \b
    Examples:
      pylog topic create data orders --partitions 4
      pylog topic create data logs retention_ms=7d retention_bytes=10GiB
      pylog topic create data users cleanup_policy=compact compression=zstd
    """
    config = _parse_settings(settings)
    with pylog.open(directory) as store:
        existed, partitions = name in store.topics(), partitions or ONE_UNLESS_IT_EXISTS
        topic = store.create_topic(name, partitions=partitions, exist_ok=exist_ok, **config)
        shape = f"topic {name!r} with {output.count(topic.partitions, 'partition')}"
    output.note(f"Found {shape}." if existed else f"Created {shape}.")


@command.command("list")
@directory_argument
@output.json_option
def list_topics(directory: str, as_json: bool) -> None:
    """List the topics.

    \b
    Examples:
      pylog topic list data
      pylog topic list data --json | jq -r '.[].name'
    """
    with open_existing(directory) as store:
        topics = [_summarize(store.topic(name)) for name in store.topics()]
    if as_json:
        output.print_json(topics)
        return
    output.print_table(
        ["Topic", ">Partitions", ">Size"],
        [(t["name"], len(t["partitions"]), output.size(t["size_bytes"])) for t in topics],
    )


@command.command()
@directory_argument
@_name_argument
@output.json_option
def show(directory: str, name: str, as_json: bool) -> None:
    """Show a topic's partitions, settings and maintenance errors.

    \b
    Examples:
      pylog topic show data orders
      pylog topic show data orders --json | jq .config
    """
    with open_existing(directory) as store:
        summary = _summarize(store.topic(name))
    if as_json:
        output.print_json(summary)
        return
    partitions, defaults = summary["partitions"], Settings().for_topic()
    output.line(f"Topic {name}, id {summary['id']}, {output.size(summary['size_bytes'])}")
    output.line()
    output.print_table(
        [">Partition", ">Start", ">End", ">Segments", ">Size"],
        [
            (p["partition"], p["start"], p["end"], p["segments"], output.size(p["size_bytes"]))
            for p in partitions
        ],
    )
    if settings := [
        (setting, _spell(setting, value), "" if value == defaults[setting] else "(not the default)")
        for setting, value in summary["config"].items()
    ]:
        output.line()
        output.print_table(["Setting", "Value", ""], settings)
    for partition in partitions:
        if error := partition["maintenance_error"]:
            output.line()
            output.line(f"Maintenance of partition {partition['partition']} failed: {error}")


def _check_alteration(store: LocalStore, name: str, config: dict[str, Any], execute: bool) -> None:
    log = store.topic(name)._log
    entry, defaults = log.entry(), log.storage.catalog().document["defaults"]
    settings = resolve(defaults, merge(entry.own_config, config))
    if execute or settings == entry.settings or not any(map(_REMOVAL_SETTINGS.search, config)):
        return
    # Damage is no reason to refuse, and what is intact around it still counts.
    foresee = partial(preview.of_maintenance, log, store._context.commits, on_damage=lambda _: None)
    after = foresee(settings)
    if after.removed.records and after.removed.records > foresee().removed.records:
        raise ValueError(
            f"these settings would remove {_amount(after)} from {name!r}. "
            "Nothing was changed. Add --execute to do it."
        )


@command.command()
@directory_argument
@_name_argument
@_settings_argument
@_partitions_option
@click.option("--execute", is_flag=True, help="Go ahead even if stored records then expire.")
def alter(
    directory: str, name: str, settings: Sequence[str], partitions: int | None, execute: bool
) -> None:
    """Change a topic's settings, or add partitions.

    The value `none` turns a setting off, or back to its default. Settings under which stored
    records would be removed at once are refused without --execute.

    \b
    Examples:
      pylog topic alter data orders retention_ms=30d compression=lz4
      pylog topic alter data orders retention_ms=none --partitions 8
    """
    if not (config := _parse_settings(settings)) and partitions is None:
        raise click.UsageError("give a SETTING=VALUE or --partitions")
    refuse_internal(name)
    with open_existing(directory) as store:
        _check_alteration(store, name, config, execute)
    with open_existing(directory, writable=True) as store:
        topic = store.topic(name)
        if partitions not in (None, topic.partitions):
            topic.grow(partitions)
            output.note(f"Topic {name!r} now has {partitions} partitions, so keys map anew.")
        if config:
            topic.configure(**config)
        for setting in config:
            output.note(f"Set {setting}={_spell(setting, topic.config[setting])}")


@command.command()
@directory_argument
@_name_argument
@click.option(
    "--before",
    type=spelling.PLACE,
    required=True,
    help="An offset, PARTITION:OFFSET pairs, a time, an age, or latest.",
)
@previewed
def trim(directory: str, name: str, before: Place, execute: bool, as_json: bool) -> None:
    """Remove the records before a place.

    What a group in retain_for has not committed stays.

    \b
    Examples:
      pylog topic trim data orders --before 30d
      pylog topic trim data orders --before 0:5000,1:4200 --execute
    """
    refuse_internal(name)
    with open_existing(directory, writable=execute) as store:
        topic = store.topic(name)
        spelling.check_unambiguous(before, topic.partitions)
        trimming = topic._log, store._context.commits, topic._trim_targets(before)
        if preview.is_held_back(*trimming):
            groups = " and ".join(map(repr, topic.config["retain_for"]))
            output.note(f"Some records stay: retain_for keeps what {groups} has not committed.")
        outcome = Preview(topic.trim(before)) if execute else preview.of_trim(*trimming)
    _report(name, outcome, execute, as_json)


@command.command()
@directory_argument
@_name_argument
@previewed
def maintain(directory: str, name: str, execute: bool, as_json: bool) -> None:
    """Do all that retention and compaction allow right now.

    \b
    Examples:
      pylog topic maintain data users
      pylog topic maintain data users --execute
    """
    with (
        open_existing(directory, writable=execute) as store,
        output.progress("Maintaining", unit=""),
    ):
        topic = store.topic(name)
        if execute:
            outcome = Preview(topic.maintain())
        else:
            outcome = preview.of_maintenance(topic._log, store._context.commits)
    _report(name, outcome, execute, as_json)


@command.command()
@directory_argument
@_name_argument
@previewed
def delete(directory: str, name: str, execute: bool, as_json: bool) -> None:
    """Delete a topic and all its records.

    \b
    Examples:
      pylog topic delete data orders
      pylog topic delete data orders --execute
    """
    refuse_internal(name)
    with open_existing(directory, writable=execute) as store:
        outcome = preview.of_deletion(store.topic(name)._log)
        if execute:
            store.delete_topic(name)
    _report(name, outcome, execute, as_json, f"topic {name!r} with its ")
