"""Reads a page of verdicts, either by the time of the trace or in the order of judging."""

import base64
from dataclasses import replace
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter
from sqlalchemy import Connection

from judgecore.errors import UserError
from judgecore.store.verdicts import paging, positions
from judgecore.store.verdicts.rated import FeedbackFilter
from judgecore.store.verdicts.verdicts import Filter
from judgecore.verdict import Verdict
from tracejudge.queries.paging import BAD_CURSOR, read_number
from tracejudge.queries.verdicts.feedback import find_with_feedback, with_feedback

_TIME_AND_IDENTITY = TypeAdapter(tuple[float, str, str, str])


class ListedVerdict(NamedTuple):
    """`cursor` is the `after` of what follows. Only the order of judging gives a `position`."""

    verdict: Verdict
    cursor: str
    position: int | None = None

    def record(self) -> dict[str, Any]:
        return self.verdict.record() | ({"id": self.verdict.id, "position": self.position} if self.position else {})


def newest_page(
    connection: Connection, wanted: Filter, feedback: FeedbackFilter | None, after: str | None, limit: int
) -> tuple[list[ListedVerdict], str | None]:
    """Returns the verdicts and the next page's cursor. A page may be short, or empty, without being the last."""
    wanted = replace(wanted, before=_read_cursor(after) if after else None)
    earliest = None if feedback else paging.earliest_to_examine(connection, wanted)
    examined = wanted if earliest is None else replace(wanted, since=earliest)
    found = find_with_feedback(connection, examined, feedback, limit + 1)
    listed = [ListedVerdict(each, _cursor(each.traced_at, *each.identity)) for each in found]
    if earliest is not None and not listed:
        earliest = paging.resume_at(connection, wanted, earliest)
    return _page(listed, limit, None if earliest is None else _cursor(earliest, "", "", ""))


def judged_page(
    connection: Connection, wanted: Filter, after: str | None, limit: int
) -> tuple[list[ListedVerdict], str | None]:
    """Like `newest_page`. It includes replaced verdicts, since a reader must learn that they no longer count."""
    if (start := read_number(after)) > positions.last_taken(connection):
        raise UserError(
            f"This database has not reached position {start}, so it is another one, or was restored from a backup. "
            "Load everything again, without `after`."
        )
    found, stop = paging.judged_after(connection, replace(wanted, with_replaced=True), start, limit + 1)
    numbered = zip(found, with_feedback(connection, found.values()), strict=True)
    listed = [ListedVerdict(verdict, str(position), position) for position, verdict in numbered]
    return _page(listed, limit, None if stop is None else str(stop))


def _page(listed: list[ListedVerdict], limit: int, stop: str | None) -> tuple[list[ListedVerdict], str | None]:
    return listed[:limit], listed[limit - 1].cursor if len(listed) > limit else stop


def _cursor(*time_and_identity: float | str) -> str:
    return base64.urlsafe_b64encode(orjson.dumps(time_and_identity)).decode().rstrip("=")


def _read_cursor(cursor: str) -> tuple[float, str, str, str]:
    try:
        key = _TIME_AND_IDENTITY.validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise UserError(BAD_CURSOR) from None
    if "\0" in "".join(key[1:]):
        raise UserError(BAD_CURSOR)
    return key
