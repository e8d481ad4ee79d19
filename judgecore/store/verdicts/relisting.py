"""Moves stored verdicts to the end of the order of judging, so that an incremental load reads them again."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.sql import among, unindexed
from judgecore.store.verdicts import positions
from judgecore.store.verdicts.search_index.search import IDENTITY
from judgecore.store.verdicts.verdicts import verdicts


def after_feedback(connection: Connection, trace_ids: Collection[str], conversation_ids: Collection[str]) -> None:
    """A verdict is listed with its feedback. That on a conversation goes with the verdicts on the whole of it."""
    if trace_ids:
        _move_to_end(connection, among(connection, verdicts.c.trace_id, trace_ids))
    if conversation_ids:
        named = among(connection, verdicts.c.conversation_id, [each[:LONGEST_USER_ID] for each in conversation_ids])
        _move_to_end(connection, named & (unindexed(verdicts.c.conversation_key) != "") & ~verdicts.c.replaced)


def _move_to_end(connection: Connection, wanted: ColumnElement[bool]) -> None:
    query = select(*verdicts.c[IDENTITY]).where(wanted, verdicts.c.status != "pending")
    found = connection.execute(query.order_by(*verdicts.primary_key).with_for_update()).all()
    if found:
        names = [*(f"its_{name}" for name in IDENTITY), "position"]
        numbered = zip(found, positions.take(connection, len(found)), strict=True)
        statement = update(verdicts).where(*(verdicts.c[name] == bindparam(f"its_{name}") for name in IDENTITY))
        connection.execute(statement, [dict(zip(names, (*key, place), strict=True)) for key, place in numbered])
