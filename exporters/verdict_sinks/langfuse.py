"""Exports a verdict as a Langfuse score of the judged observation, or of a judged conversation's session."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import httpx2
import orjson
from pydantic import SecretStr

from exporters.attributes import details, session_id
from exporters.http import Endpoint
from exporters.sink import AmbiguousFailure, Refused, Sink, SinkDown
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.settings.export import LangfuseSink
from judgecore.verdict import Verdict

# Langfuse reads these in this order. Its filters hide a score whose environment differs from its trace's.
_ENVIRONMENTS = ("langfuse.environment", "deployment.environment.name", "deployment.environment")


class LangfuseScores(Sink):
    """A score sent again with the same id and timestamp replaces itself, and may arrive before its trace."""

    batch_size = 100
    # Langfuse Cloud allows an organization as few as 30 requests a minute, for scores and pulling together.
    gather_seconds = 10

    def __init__(self, settings: LangfuseSink) -> None:
        keys = f"{settings.public_key.get_secret_value()}:{settings.secret_key.get_secret_value()}"
        authorization = {"authorization": SecretStr(f"Basic {b64encode(keys.encode()).decode()}")}
        self._endpoint = Endpoint(settings.endpoint, settings.headers | authorization, settings.certificate)

    def send(self, payloads: Sequence[bytes]) -> None:
        # A score must have a value, so an unscored verdict is not sent.
        scored = [verdict for verdict in read_verdicts(payloads) if verdict.status == "scored"]
        if not scored:
            return
        masked = [verdict.trace_id for verdict in scored if verdict.conversation and not session_id(verdict)]
        sessions = self._sessions_of(masked) if masked else {}
        scores = [
            _score(each, (session_id(each) or sessions.get(each.trace_id)) if each.conversation else None)
            for each in scored
        ]
        reply = self._endpoint.request("POST", "/api/public/scores", json=scores, expect=(400,))
        if reply.status_code == 400:
            reply = self._ingest(scores, refusal=reply)
        if errors := self._body(reply).get("errors"):
            answer = f"{self._endpoint.origin} rejected {len(errors)} scores: {str(errors[0])[:200]!r}"
            raise AmbiguousFailure(answer) if errors[0].get("status", 400) >= 500 else Refused(answer)

    def check(self) -> str:
        projects = self._body(self._endpoint.request("GET", "/api/public/projects")).get("data", [])
        return f"{self._endpoint.origin} knows the keys of {', '.join(repr(project['name']) for project in projects)}"

    def _sessions_of(self, trace_ids: list[str]) -> dict[str, str]:
        """Asks for all the traces at once, to spare the rate limit. A server without that API is asked for each."""
        condition = {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": trace_ids}
        query = {"fields": "core,basic", "limit": 1000, "filter": orjson.dumps([condition]).decode()}
        sessions: dict[str, str] = {}
        while page := self._get("/api/public/v2/observations", query):
            sessions |= {row["traceId"]: row["sessionId"] for row in page["data"] if row.get("sessionId")}
            if not page["meta"].get("cursor") or len(sessions) == len(set(trace_ids)):
                return sessions
            query["cursor"] = page["meta"]["cursor"]
        return {each: name for each in trace_ids if (name := self._get(f"/api/public/traces/{each}").get("sessionId"))}

    def _get(self, path: str, query: dict[str, Any] | None = None) -> dict[str, Any]:
        reply = self._endpoint.request("GET", path, params=query, expect=(404,))
        return self._body(reply) if reply.is_success else {}

    def _ingest(self, scores: list[dict[str, Any]], refusal: httpx2.Response) -> httpx2.Response:
        """Uses the ingestion API, as older servers take no list of scores and may store a single resent score twice."""
        events = [
            {"id": _event_id(score), "type": "score-create", "timestamp": score["timestamp"], "body": score}
            for score in scores
        ]
        reply = self._endpoint.request("POST", "/api/public/ingestion", json={"batch": events}, expect=(404, 410))
        if not reply.is_success:
            raise Refused(f"{self._endpoint.origin} answered 400 Bad Request: {refusal.text[:200]!r}")
        return reply

    def _body(self, reply: httpx2.Response) -> dict[str, Any]:
        try:
            return dict(reply.json()) if reply.content else {}
        except (ValueError, TypeError):
            raise SinkDown(f"{self._endpoint.origin} has no API there; give Langfuse's base address") from None


def _score_id(verdict: Verdict) -> str:
    """A conversation's revisions share their time and the first one's id, so each overwrites the one before."""
    if not verdict.conversation:
        return f"{verdict.trace_id}-{verdict.id}"
    first = replace(verdict, conversation=replace(verdict.conversation, revision=1))
    return f"{verdict.conversation.key}-{first.id}"


def _event_id(score: dict[str, Any]) -> str:
    """The ingestion API takes an event with a known id for a repeat, so each revision needs its own."""
    revision = score["metadata"].get("revision")
    return f"{score['id']}-{revision:03}" if revision else str(score["id"])


def _score(verdict: Verdict, session: str | None) -> dict[str, Any]:
    """Langfuse refuses a score that names both a session and a trace."""
    final, resource = verdict.final, verdict.span.resource
    return {
        "id": _score_id(verdict),
        "timestamp": datetime.fromtimestamp(verdict.traced_at, UTC).isoformat(timespec="milliseconds"),
        **({"sessionId": session} if session else {"traceId": verdict.trace_id, "observationId": verdict.span.span_id}),
        "name": verdict.rubric,
        "dataType": "NUMERIC",
        "value": final.score,
        "comment": final.reasoning,
        "metadata": {"label": final.label} | details(verdict),
        "environment": str(next(filter(None, map(resource.get, _ENVIRONMENTS)), "default")),
    }
