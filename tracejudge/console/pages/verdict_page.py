"""Serves the page of one trace: its transcript, and each tier's judgment under each rubric."""

import time
from typing import Any

from aiohttp import web

from tracejudge.console.page_request import PageRequest
from tracejudge.queries.verdicts.conversations import conversation_of_trace
from tracejudge.queries.verdicts.explanation import explain_trace
from tracejudge.queries.verdicts.feedback import feedback_about
from tracejudge.queries.verdicts.transcripts import JudgedSubject, judged_subject


def verdict_page(request: PageRequest) -> web.Response:
    trace_id, clicked = request.http.match_info["trace_id"].lower(), clicked_verdict(request)
    subject = judged_subject(request.database, request.config, trace_id, **clicked)
    # Lists and alerts link here by the id of what was judged, which may be a conversation.
    stored = subject.verdicts[0] if subject.verdicts else subject.sample
    if judged := stored and stored.conversation:
        return request.redirect(f"conversations/{judged.key}", revision=judged.revision, **clicked)
    values = judged_values(request, subject)
    values["conversation"] = conversation_of_trace(request.database, trace_id)
    with request.database.read() as connection:
        values["feedback"] = feedback_about(connection, [trace_id])
    if subject.verdicts:
        return request.page("verdict.html", **values)
    why = explain_trace(request.database, request.config, trace_id, time.time())
    return request.page("verdict_missing.html", status=404 if why.fate == "unknown" else 200, why=why, **values)


def clicked_verdict(request: PageRequest) -> dict[str, str | None]:
    return {name: request.fields.get(name) for name in ("rubric", "version")}


def judged_values(request: PageRequest, subject: JudgedSubject) -> dict[str, Any]:
    """Returns what verdict_parts.html shows."""
    return vars(subject) | {"rubrics": request.config.rubrics}
