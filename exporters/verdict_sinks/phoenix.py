"""Exports a verdict as a Phoenix annotation of the judged span, or of a judged conversation's session."""

from collections.abc import Collection, Sequence
from typing import Any

import httpx2
from pydantic import SecretStr

from exporters.attributes import annotator_kind, details, summary
from exporters.http import Endpoint
from exporters.sink import Sink, SinkDown
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.settings.export import PhoenixSink
from judgecore.verdict import Verdict

_NOT_SERVED = (404, 405)


class PhoenixAnnotations(Sink):
    batch_size = 100

    def __init__(self, settings: PhoenixSink) -> None:
        key = settings.api_key and settings.api_key.get_secret_value()
        headers = settings.headers | ({"authorization": SecretStr(f"Bearer {key}")} if key else {})
        self._endpoint = Endpoint(settings.endpoint, headers, settings.certificate)

    def send(self, payloads: Sequence[bytes]) -> dict[int, str]:
        verdicts = dict(enumerate(read_verdicts(payloads)))
        done = self._annotate_sessions({position: each for position, each in verdicts.items() if each.conversation})
        rest = {position: each for position, each in verdicts.items() if position not in done}
        return self._annotate({at: {"span_id": each.span.span_id} | _annotation(each) for at, each in rest.items()})

    def check(self) -> str:
        self._annotate({})
        return f"{self._endpoint.origin} takes span annotations"

    def _annotate_sessions(self, verdicts: dict[int, Verdict]) -> Collection[int]:
        """Returns the positions that were stored. A verdict whose last turn is in no session is left for its span."""
        sessions = self._sessions_of(verdicts) if verdicts else {}
        if not sessions:
            return ()
        data = [{"session_id": name} | _annotation(verdicts[position]) for position, name in sessions.items()]
        options: dict[str, Any] = {"params": {"sync": True}, "json": {"data": data}, "expect": _NOT_SERVED}
        return sessions if _has_data(self._endpoint.request("POST", "/v1/session_annotations", **options)) else ()

    def _sessions_of(self, verdicts: dict[int, Verdict]) -> dict[int, str]:
        """Phoenix is asked, since our id may be masked or read from another key. Only its GraphQL API can tell."""
        fields = (
            f'at{position}: getTraceByOtelId(traceId: "{verdict.trace_id}") {{ session {{ sessionId }} }}'
            for position, verdict in verdicts.items()
        )
        reply = self._endpoint.request(
            "POST", "/graphql", json={"query": f"{{{' '.join(fields)}}}"}, expect=_NOT_SERVED
        )
        traces = (reply.json()["data"] or {}) if _has_data(reply) else {}
        sessions = {position: (traces.get(f"at{position}") or {}).get("session") for position in verdicts}
        return {position: session["sessionId"] for position, session in sessions.items() if session}

    def _annotate(self, annotations: dict[int, dict[str, Any]]) -> dict[int, str]:
        """Without `sync`, Phoenix acknowledges before it stores. With it, one unknown span fails the whole request."""
        body = {"data": list(annotations.values())}
        reply = self._endpoint.request("POST", "/v1/span_annotations", params={"sync": True}, json=body, expect=(404,))
        if _has_data(reply):
            return {}
        known = {position: each for position, each in annotations.items() if each["span_id"] not in reply.text}
        if len(known) == len(annotations):
            raise SinkDown(f"{self._endpoint.origin} has no annotation API there; give Phoenix's base address")
        early = dict.fromkeys(annotations.keys() - known.keys(), "Phoenix does not have the judged span yet")
        return early | self._annotate(known)


def _has_data(reply: httpx2.Response) -> bool:
    return reply.is_success and reply.text.startswith('{"data"')


def _annotation(verdict: Verdict) -> dict[str, Any]:
    """Phoenix keeps one annotation for each name, identifier and span or session, so a later revision overwrites."""
    final = verdict.final
    return {
        "name": verdict.rubric,
        "identifier": f"tracejudge/{verdict.rubric_version}",
        "annotator_kind": annotator_kind(verdict),
        "result": {"label": final.label, "score": final.score, "explanation": final.reasoning or summary(verdict)},
        "metadata": details(verdict),
    }
