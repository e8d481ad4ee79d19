"""Serves the page of one trace: its transcript, and each tier's judgment under each rubric."""

import time
from typing import Any

from aiohttp import web

from judgecore.store.calibration import labels
from judgecore.store.ingest import conversations
from judgecore.trace import Sample
from judgecore.verdict import Verdict
from tracejudge.console.page_request import PageRequest
from tracejudge.console.transcript import as_judged
from tracejudge.queries.conversations import verdicts_at_any_status
from tracejudge.queries.explanation import explain_trace


def verdict_page(request: PageRequest) -> web.Response:
    trace_id = request.http.match_info["trace_id"].lower()
    with request.database.read() as connection:
        found = verdicts_at_any_status(connection, [trace_id])
        sample = labels.sample_of(connection, trace_id)
        labelled = labels.of_trace(connection, trace_id)
        conversation = conversations.of_trace(connection, trace_id)
    # Lists and alerts link here by the id of what was judged, which may be a conversation.
    if judged := (found[0].conversation if found else sample and sample.conversation):
        rubric = request.fields.get("rubric")
        return request.redirect(f"conversations/{judged.key}", revision=judged.revision, rubric=rubric)
    if not found:
        why = explain_trace(request.database, request.config, trace_id, time.time()).detail
        message = f"This trace has no verdict. {why}"
        return request.page("problem.html", status=404, heading="Not found", message=message, conversation=conversation)
    return request.page("verdict.html", conversation=conversation, **judged_values(request, found, sample, labelled))


def judged_values(
    request: PageRequest, found: list[Verdict], sample: Sample | None, labelled: dict[str, labels.Label]
) -> dict[str, Any]:
    """Returns what verdict_parts.html shows. The clicked verdict is first, with the transcript as its judge saw it."""
    clicked, rubrics = request.fields.get("rubric"), request.config.rubrics
    found = sorted(found, key=lambda verdict: (verdict.rubric != clicked, verdict.rubric, -verdict.judged_at))
    rubric, model = (rubrics.get(found[0].rubric), found[0].final.model) if found else (None, None)
    shown = sample and as_judged(sample.trace.transcript, rubric, request.config.settings.judges, model)
    return {"verdicts": found, "sample": sample, "shown": shown, "labelled": labelled, "rubrics": rubrics}
