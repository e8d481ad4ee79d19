"""Exports a verdict as a Langfuse score of the judged observation."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import httpx2
from pydantic import SecretStr

from exporters.attributes import details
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
        scores = [_score(verdict) for verdict in read_verdicts(payloads) if verdict.status == "scored"]
        if not scores:
            return
        reply = self._endpoint.request("POST", "/api/public/scores", json=scores, expect=(400,))
        if reply.status_code == 400:
            reply = self._ingest(scores, refusal=reply)
        if errors := self._body(reply).get("errors"):
            answer = f"{self._endpoint.origin} rejected {len(errors)} scores: {str(errors[0])[:200]!r}"
            raise AmbiguousFailure(answer) if errors[0].get("status", 400) >= 500 else Refused(answer)

    def check(self) -> str:
        projects = self._body(self._endpoint.request("GET", "/api/public/projects")).get("data", [])
        return f"{self._endpoint.origin} knows the keys of {', '.join(repr(project['name']) for project in projects)}"

    def _ingest(self, scores: list[dict[str, Any]], refusal: httpx2.Response) -> httpx2.Response:
        """Uses the ingestion API, as older servers take no list of scores and may store a single resent score twice."""
        events = [
            {"id": score["id"], "type": "score-create", "timestamp": score["timestamp"], "body": score}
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


def _score(verdict: Verdict) -> dict[str, Any]:
    final, resource = verdict.final, verdict.span.resource
    return {
        "id": f"{verdict.trace_id}-{verdict.id}",
        "timestamp": datetime.fromtimestamp(verdict.traced_at, UTC).isoformat(timespec="milliseconds"),
        "traceId": verdict.trace_id,
        "observationId": verdict.span.span_id,
        "name": verdict.rubric,
        "dataType": "NUMERIC",
        "value": final.score,
        "comment": final.reasoning,
        "metadata": {"label": final.label} | details(verdict),
        "environment": str(next(filter(None, map(resource.get, _ENVIRONMENTS)), "default")),
    }
