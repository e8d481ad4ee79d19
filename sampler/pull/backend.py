"""Defines what pulling needs from a backend: a search by time, and whole traces by id."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from judgecore.settings.pull import PullSource
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import TraceRequest, messages_in
from sampler.pull.api import BackendClient


class TraceSearch(NamedTuple):
    """Times are whole seconds since the epoch. `token` names a later page of the same search."""

    scope: str
    start: int
    end: int
    limit: int
    token: str | None = None


class SearchHit(NamedTuple):
    """A trace that a backend returned: either all its spans, in `request`, or only some of its span ids.

    `scope` is what `fetch` needs to find the trace, where that is not the scope that was searched.
    """

    trace_id: str
    span_ids: frozenset[str]
    request: TraceRequest | None = None
    is_running: bool = False
    scope: str | None = None


class TracePage(NamedTuple):
    """A backend with paging sets `token`. One without says in `used` how much of the search's limit was used."""

    hits: Sequence[SearchHit] = ()
    token: str | None = None
    used: int = 0


class Backend(ABC):
    # Searches must stay this far behind the present.
    delay_seconds = 0
    traces_per_fetch = 1
    # `doctor` adds this text to its report on the source.
    advice = ""

    def __init__(self, source: PullSource, api: BackendClient, on_bad_record: OnBadRecord) -> None:
        self.source = source
        self.api = api
        self.on_bad_record = on_bad_record

    def scopes(self) -> list[str]:
        """Lists the services or projects, each of which needs a search of its own."""
        return [""]

    def seconds_per_request(self) -> float | None:
        """Returns the pace that leaves room for other clients, once the backend has named a limit that they share."""
        return None

    @abstractmethod
    def search(self, search: TraceSearch) -> TracePage: ...

    @abstractmethod
    def fetch(self, scope: str, trace_ids: Sequence[str]) -> list[SearchHit]:
        """Leaves out the traces that the backend does not have."""


def hits_in(ids: Iterable[tuple[str, str]]) -> list[SearchHit]:
    """Groups pairs of trace id and span id into one hit for each trace."""
    by_trace = defaultdict(set)
    for trace_id, span_id in ids:
        by_trace[trace_id].add(span_id)
    return [SearchHit(trace_id, frozenset(span_ids)) for trace_id, span_ids in by_trace.items()]


def full_hit(trace_id: str, request: TraceRequest, is_running: bool = False) -> SearchHit:
    return SearchHit(trace_id, frozenset(span.span_id.hex() for span in messages_in(request)), request, is_running)
