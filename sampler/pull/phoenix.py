"""Pulls from Arize Phoenix through its REST API, one project at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from judgecore.settings.pull import PullSource
from sampler.formats import phoenix
from sampler.formats.spans import SpanRow, otlp_id, request_from
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import Span
from sampler.pull.api import BackendClient, SourceError, iso_time
from sampler.pull.backend import Backend, SearchHit, TracePage, TraceSearch, full_hit, hits_in


class Phoenix(Backend):
    traces_per_fetch = 50

    def __init__(self, source: PullSource, api: BackendClient, on_bad_record: OnBadRecord) -> None:
        super().__init__(source, api, on_bad_record)
        self._project_ids = {project["name"]: project["id"] for project in self._rows("/v1/projects", {})}

    def scopes(self) -> list[str]:
        wanted = self.source.projects
        # Phoenix makes a project when its first span arrives, so one that is missing does not stop the others.
        if wanted and self._project_ids.keys().isdisjoint(wanted):
            known = ", ".join(map(repr, sorted(self._project_ids)[:20]))
            raise SourceError(f"{self.api.origin} has no project {wanted[0]!r} yet. It has {known}")
        return sorted(name for name in self._project_ids if name in wanted or not wanted)

    def search(self, search: TraceSearch) -> TracePage:
        if search.scope not in self._project_ids:
            return TracePage()
        query = {"start_time": iso_time(search.start), "end_time": iso_time(search.end), "limit": search.limit}
        reply = self.api.json(self._spans_path(search.scope), query | {"cursor": search.token})
        ids = [(row["context"]["trace_id"], otlp_id(row["context"]["span_id"], 16)) for row in reply["data"]]
        return TracePage(hits_in(ids), reply["next_cursor"])

    def fetch(self, scope: str, trace_ids: Sequence[str]) -> list[SearchHit]:
        if scope not in self._project_ids:
            return []
        by_trace = defaultdict(list)
        for row in self._rows(self._spans_path(scope), {"trace_id": list(trace_ids), "limit": self.source.limit}):
            if row["context"]["trace_id"] not in trace_ids:
                raise SourceError(f"{self.api.origin} is too old to list spans by trace id; upgrade Phoenix")
            by_trace[row["context"]["trace_id"]].append(row)
        # Phoenix keeps nothing of the resource but the project.
        resource = {"openinference.project.name": scope, "service.name": scope}

        def span(row: SpanRow) -> Span:
            return replace(phoenix.span(row), resource=resource)

        return [full_hit(trace_id, request_from(rows, span, self.on_bad_record)) for trace_id, rows in by_trace.items()]

    def _spans_path(self, project: str) -> str:
        """The path uses the project's id, since its name may contain a slash."""
        return f"/v1/projects/{self._project_ids[project]}/spans"

    def _rows(self, path: str, query: dict[str, Any]) -> Iterator[SpanRow]:
        reply = self.api.json(path, query)
        yield from reply["data"]
        while reply["next_cursor"]:
            reply = self.api.json(path, query | {"cursor": reply["next_cursor"]})
            yield from reply["data"]
