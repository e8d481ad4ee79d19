"""Exports a verdict as a Phoenix annotation of the judged span."""

from collections.abc import Sequence
from typing import Any

from pydantic import SecretStr

from exporters.attributes import annotator_kind, details, summary
from exporters.http import Endpoint
from exporters.sink import Sink, SinkDown
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.settings.export import PhoenixSink
from judgecore.verdict import Verdict


class PhoenixAnnotations(Sink):
    batch_size = 100

    def __init__(self, settings: PhoenixSink) -> None:
        key = settings.api_key and settings.api_key.get_secret_value()
        headers = settings.headers | ({"authorization": SecretStr(f"Bearer {key}")} if key else {})
        self._endpoint = Endpoint(settings.endpoint, headers, settings.certificate)

    def send(self, payloads: Sequence[bytes]) -> dict[int, str]:
        return self._annotate(dict(enumerate(map(_annotation, read_verdicts(payloads)))))

    def check(self) -> str:
        self._annotate({})
        return f"{self._endpoint.origin} takes span annotations"

    def _annotate(self, annotations: dict[int, dict[str, Any]]) -> dict[int, str]:
        """Without `sync`, Phoenix acknowledges before it stores. With it, one unknown span fails the whole request."""
        body = {"data": list(annotations.values())}
        reply = self._endpoint.request("POST", "/v1/span_annotations", params={"sync": True}, json=body, expect=(404,))
        if reply.is_success and reply.text.startswith('{"data"'):
            return {}
        known = {position: each for position, each in annotations.items() if each["span_id"] not in reply.text}
        if len(known) == len(annotations):
            raise SinkDown(f"{self._endpoint.origin} has no annotation API there; give Phoenix's base address")
        early = dict.fromkeys(annotations.keys() - known.keys(), "Phoenix does not have the judged span yet")
        return early | self._annotate(known)


def _annotation(verdict: Verdict) -> dict[str, Any]:
    """Phoenix keeps one annotation for each name, span and identifier."""
    final = verdict.final
    return {
        "span_id": verdict.span.span_id,
        "name": verdict.rubric,
        "identifier": f"tracejudge/{verdict.rubric_version}",
        "annotator_kind": annotator_kind(verdict),
        "result": {"label": final.label, "score": final.score, "explanation": final.reasoning or summary(verdict)},
        "metadata": details(verdict),
    }
