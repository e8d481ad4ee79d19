"""Finds a page of verdicts, their count, and the trace or the conversations that a search names by id."""

from dataclasses import dataclass

from judgecore.store.database import Database
from judgecore.store.ingest import conversations
from judgecore.store.ingest.conversations import ConversationRecord
from judgecore.store.ingest.counts import segments
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.search_index.browse import VerdictSearch
from judgecore.times import DAY
from judgecore.verdict import Verdict
from tracejudge.queries.verdicts.trace_ids import traces_named

# Counting every match among a million verdicts would take too long for a page.
MOST_COUNTED = 1000
_DAYS_OF_SEGMENTS = 14


@dataclass(frozen=True)
class VerdictListing:
    """`count` is of all pages, and is `MOST_COUNTED` + 1 if there are more than that. `older` opens the next page.

    `trace_ids` and `conversations` are those whose id the search text may be.
    """

    verdicts: list[Verdict]
    older: int | None
    count: int
    trace_ids: list[str]
    conversations: list[ConversationRecord]

    @property
    def is_count_capped(self) -> bool:
        return self.count > MOST_COUNTED


def list_verdicts(database: Database, search: VerdictSearch, size: int, before: int | None = None) -> VerdictListing:
    with database.read() as connection:
        found, older = browse.page(connection, search, size, before)
        is_all = older is None and before is None
        count = len(found) if is_all else browse.count(connection, search, MOST_COUNTED + 1)
        named = conversations.with_id(connection, search.ids) if search.ids else []
    return VerdictListing(found, older, count, traces_named(database, search.text), named)


def recent_segments(database: Database, now: float) -> set[tuple[str, str]]:
    """Returns the name and value of each segment that was sampled in the last two weeks."""
    today = int(now // DAY)
    with database.read() as connection:
        seen = segments.sampled_on(connection, range(today - _DAYS_OF_SEGMENTS, today + 1))
    return {(name, value) for _, name, value in seen}
