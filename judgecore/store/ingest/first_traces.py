"""Remembers the first traces of a new database, which are judged whatever the sampling rate."""

from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock

FIRST_TRACES = 20
_NAME = "first_traces"


class FirstTraces(NamedTuple):
    """`left` more traces will be judged for certain, and `trace_ids` have been."""

    left: int = FIRST_TRACES
    trace_ids: tuple[str, ...] = ()


def get(connection: Connection) -> FirstTraces:
    stored = state.get(connection, _NAME)
    return FirstTraces(stored["left"], tuple(stored["trace_ids"])) if stored else FirstTraces()


def lock(connection: Connection) -> FirstTraces:
    hold_lock(connection, _NAME)
    return get(connection)


def add(connection: Connection, trace_ids: list[str]) -> None:
    left, earlier = lock(connection)
    state.put(connection, _NAME, {"left": left - len(trace_ids), "trace_ids": [*earlier, *trace_ids]})


def end(connection: Connection) -> None:
    """Makes the sampling rates apply from the next trace on."""
    state.put(connection, _NAME, {"left": 0, "trace_ids": lock(connection).trace_ids})
