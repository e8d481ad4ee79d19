"""Handles queues whose sink was renamed or removed: moves their items, or reports and later deletes them."""

import hashlib
import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import orjson
from pydantic import SecretStr
from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.settings.export import OtlpSink
from judgecore.settings.sinks import SinkSettings
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.queues import deliveries, inline_buffer, outbox
from judgecore.store.queues.outbox import queue_name
from judgecore.store.sql import hold_lock
from judgecore.times import DAY

log = logging.getLogger(__name__)

KEPT_DAYS = 3
# A queue without a sink is reported as a stall, under its name with this before it.
STALL_PREFIX = "without_sink."
_KNOWN_QUEUES = "known_queues"
_INLINE_SINKS = "inline_sinks"
_NOT_OF_THE_DESTINATION = {"name", "inline", "inline_deadline_seconds", "metrics", "compression", "certificate"}


class _KnownQueue(NamedTuple):
    """`destination` is a hash of where the queue's sink pointed. `missing_since` is None while it is configured."""

    destination: str = ""
    missing_since: float | None = None


def queues_without_sink(connection: Connection, settings: Settings) -> dict[str, outbox.OutboxBacklog]:
    """Returns the backlogs that have no sink. Each one's `error` says what will happen to it, and what to do."""
    configured = _destinations(settings)
    backlogs = outbox.backlog(connection).items()
    return {queue: left._replace(error=_advice(queue)) for queue, left in backlogs if queue not in configured}


def missing_before(connection: Connection, moment: float) -> set[str]:
    """Returns the queues that no process has had a sink for since that moment."""
    known = _known_queues(connection).items()
    return {queue for queue, (_, since) in known if since is not None and since < moment}


def reconcile_queues(database: Database, settings: Settings, now: float) -> None:
    _flush_inline_buffer(database, settings, now)
    configured = _destinations(settings)
    with database.write() as connection:
        hold_lock(connection, _KNOWN_QUEUES)
        known = _known_queues(connection)
        moves = _moves(known, configured)
        outbox.move(connection, moves)
        known |= {new: known[old] for old, new in moves.items()}
        kept = {queue: _KnownQueue(destination) for queue, destination in configured.items()}
        filled = outbox.queues(connection)
        for queue in (filled | known.keys()) - configured.keys():
            destination, missing_since = known.get(queue, _KnownQueue())
            if missing_since is None and queue in filled:
                log.warning("%s still holds items. %s", queue, _advice(queue))
            is_unannounced = queue in filled and not _was_announced(connection, queue, now)
            if missing_since is None or now - missing_since < KEPT_DAYS * DAY or is_unannounced:
                kept[queue] = _KnownQueue(destination, now if missing_since is None else missing_since)
            elif deleted := outbox.clear(connection, queue):
                log.error("Deleted %d items of %s, which has had no sink for %d days.", deleted, queue, KEPT_DAYS)
                deliveries.count(connection, queue, "dropped", deleted)
        state.put(connection, _KNOWN_QUEUES, {queue: list(each) for queue, each in kept.items()})


def _known_queues(connection: Connection) -> dict[str, _KnownQueue]:
    return {queue: _KnownQueue(*each) for queue, each in (state.get(connection, _KNOWN_QUEUES) or {}).items()}


def _was_announced(connection: Connection, queue: str, now: float) -> bool:
    """The days may have passed while nothing ran, so no queue is deleted until its alert has been open for a day."""
    opened = alerts.listed(connection)
    return any(alert.key.endswith(STALL_PREFIX + queue) and now - alert.started_at >= DAY for alert in opened)


def _moves(known: Mapping[str, _KnownQueue], configured: Mapping[str, str]) -> dict[str, str]:
    """Returns the new name of each queue whose sink has another name now, as unnamed sinks do when reordered."""
    by_destination = {destination: queue for queue, destination in configured.items()}
    known_destinations = {each.destination for each in known.values() if each.missing_since is None}
    moves = {}
    for queue, (destination, _) in known.items():
        if configured.get(queue) == destination:
            continue
        if destination in by_destination:
            moves[queue] = by_destination[destination]
        elif configured.get(queue) in known_destinations:
            # Another sink now has this name and must not get these items. A sink whose address was corrected does.
            moves[queue] = f"{queue}-removed"
    return moves


def _flush_inline_buffer(database: Database, settings: Settings, now: float) -> None:
    """Queues all buffered spans for the sinks that they were meant for, if one of those is no longer in-line."""
    # This import brings an HTTP client with it, and `status` must start quickly.
    from exporters.inline import release_round

    current = [sink.name for sink in settings.inline_sinks]
    with database.read() as connection:
        earlier = state.get(connection, _INLINE_SINKS) or current or [_likely_inline_sink(settings)]
        is_stranded = not set(earlier) <= set(current) and inline_buffer.any_due(connection, math.inf)
    while is_stranded and release_round(database, earlier, now, due_by=math.inf):
        pass
    if current:
        with database.write() as connection:
            state.put(connection, _INLINE_SINKS, current)


def _likely_inline_sink(settings: Settings) -> str:
    """Guesses the in-line sink when none is recorded. The spans are unmasked, so it never picks one of several."""
    names = [sink.name for sink in settings.export if isinstance(sink, OtlpSink)]
    return names[0] if len(names) == 1 else "unknown"


def _destinations(settings: Settings) -> dict[str, str]:
    """Maps each queue to a hash of its destination. An `otlp` sink keeps its forward queues when `inline` is off."""
    sinks: dict[str, SinkSettings] = {queue_name("alerts", sink.name): sink for sink in settings.alerts}
    for sink in settings.export:
        sinks[queue_name("export", sink.name)] = sink
        if isinstance(sink, OtlpSink):
            sinks[queue_name("forward", sink.name)] = sinks[queue_name("forward_logs", sink.name)] = sink
    return {queue: _hashed(queue.partition(".")[0], sink) for queue, sink in sinks.items()}


def _hashed(section: str, sink: SinkSettings) -> str:
    """Headers and keys count as well as the address, since they choose the tenant."""
    fields = [section, sink.model_dump(exclude=_NOT_OF_THE_DESTINATION, exclude_defaults=True)]
    return hashlib.sha256(orjson.dumps(fields, SecretStr.get_secret_value, orjson.OPT_SORT_KEYS)).hexdigest()


def _advice(queue: str) -> str:
    section, _, name = queue.partition(".")
    entry = {"alerts": "an `alerts` entry", "export": "an `export` entry"}.get(section, "an `otlp` entry in `export`")
    return (
        f"Its sink is no longer configured. To send them, add {entry} with `name: {name}`. "
        f"Otherwise they are deleted {KEPT_DAYS} days after the sink was removed."
    )
