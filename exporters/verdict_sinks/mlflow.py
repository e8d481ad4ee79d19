"""Exports a verdict as an MLflow assessment of the judged trace, or of a judged conversation's session."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from exporters.attributes import details
from exporters.http import Endpoint
from exporters.sink import Refused, Sink, SinkDown
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.settings.export import MlflowSink
from judgecore.trace import Conversation
from judgecore.verdict import Verdict

_TRACES = "/api/3.0/mlflow/traces"
# This is MLflow's error code for an unknown id. Any other 404 means a wrong address.
_UNKNOWN = "RESOURCE_DOES_NOT_EXIST"
# A trace has this key in its metadata. On an assessment, the key makes it one of the whole session.
_SESSION = "mlflow.trace.session"


class MlflowAssessments(Sink):
    # MLflow takes one assessment a request.
    batch_size = 20

    def __init__(self, settings: MlflowSink) -> None:
        self._endpoint = Endpoint(settings.endpoint, settings.headers, settings.certificate)

    def send(self, payloads: Sequence[bytes]) -> dict[int, str]:
        refused = {}
        for position, verdict in enumerate(read_verdicts(payloads)):
            try:
                if verdict.conversation:
                    self._assess_conversation(verdict, verdict.conversation)
                else:
                    self._assess(_assessment(verdict))
            except Refused as error:
                refused[position] = str(error)
        return refused

    def check(self) -> str:
        self._found("GET", f"{_TRACES}/tr-{'0' * 32}")
        return f"{self._endpoint.origin} serves MLflow's trace API"

    def _assess_conversation(self, verdict: Verdict, conversation: Conversation) -> None:
        """MLflow keeps a session's assessments on its first trace, and its own judges delete those that they replace.

        The session's name is MLflow's own, since ours may be masked. Without one, the last turn is assessed.
        """
        turns = self._trace_infos(conversation.trace_ids)
        assessment = _assessment(verdict)
        if first := next((turn for turn in turns if _SESSION in turn.get("trace_metadata", {})), None):
            del assessment["span_id"]
            assessment["trace_id"] = first["trace_id"]
            assessment["metadata"][_SESSION] = first["trace_metadata"][_SESSION]
        self._assess(assessment)
        earlier = {
            replace(verdict, conversation=replace(conversation, revision=revision)).id
            for revision in range(1, conversation.revision)
        }
        for turn in turns:
            for old in turn.get("assessments", []):
                if old["assessment_id"][-len(verdict.id) :] in earlier:
                    self._found("DELETE", f"{_TRACES}/{turn['trace_id']}/assessments/{old['assessment_id']}")

    def _trace_infos(self, trace_ids: Sequence[str]) -> list[dict[str, Any]]:
        """Returns those of the traces that MLflow has, in the given order, or none if it is too old to be asked."""
        ids = [f"tr-{trace_id}" for trace_id in trace_ids]
        reply = self._endpoint.request("POST", f"{_TRACES}/batchGetInfos", json={"trace_ids": ids}, expect=(404, 405))
        found = {info["trace_id"]: info for info in reply.json().get("trace_infos", [])} if reply.is_success else {}
        return [found[each] for each in ids if each in found]

    def _assess(self, assessment: dict[str, Any]) -> None:
        path = f"{_TRACES}/{assessment['trace_id']}/assessments"
        try:
            stored = self._found("POST", path, json={"assessment": assessment})
        except (Refused, SinkDown):
            # An id that is already stored gets the same 500 as any other failure.
            if self._found("GET", f"{path}/{assessment['assessment_id']}"):
                return
            raise
        if not stored:
            raise Refused("MLflow does not have the judged trace yet")

    def _found(self, method: str, path: str, **options: Any) -> bool:
        reply = self._endpoint.request(method, path, expect=(404,), **options)
        if reply.is_success and reply.text.startswith("{"):
            return True
        if _UNKNOWN not in reply.text:
            raise SinkDown(f"{self._endpoint.origin} has no trace API there; give the base address of MLflow 3")
        return False


def _assessment(verdict: Verdict) -> dict[str, Any]:
    final = verdict.final
    feedback: dict[str, Any] = {"value": final.passed if final.label in ("pass", "fail") else final.score}
    if final.error:
        feedback["error"] = {"error_code": final.error_code, "error_message": final.error}
    judged_at = datetime.fromtimestamp(verdict.judged_at, UTC).isoformat()
    return {
        "assessment_id": f"a-{verdict.trace_id[:16]}{verdict.id}",
        "assessment_name": verdict.rubric,
        "trace_id": f"tr-{verdict.trace_id}",
        "span_id": verdict.span.span_id,
        "source": {
            "source_type": "CODE" if final.tier == "code" else "LLM_JUDGE",
            "source_id": final.model or "tracejudge",
        },
        "create_time": judged_at,
        "last_update_time": judged_at,
        "feedback": feedback,
        "rationale": final.reasoning,
        "metadata": {name: str(value) for name, value in ({"label": final.label or ""} | details(verdict)).items()},
    }
