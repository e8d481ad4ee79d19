"""Serves the page of one trace: its transcript, and each tier's judgment under each rubric."""

import time

from aiohttp import web

from judgecore.store.calibration import labels
from judgecore.store.verdicts import verdicts
from tracejudge.console.page_request import NotFound, PageRequest
from tracejudge.console.transcript import as_judged
from tracejudge.queries.explanation import explain_trace


def verdict_page(request: PageRequest) -> web.Response:
    trace_id = request.http.match_info["trace_id"].lower()
    with request.database.read() as connection:
        found = [
            verdict
            for status in (None, "pending")
            for verdict in verdicts.find(connection, verdicts.Filter(trace_ids=[trace_id], status=status))
        ]
        sample = labels.sample_of(connection, trace_id)
        labelled = labels.of_trace(connection, trace_id)
    if not found:
        why = explain_trace(request.database, request.config, trace_id, time.time()).detail
        raise NotFound(f"This trace has no verdict. {why}")
    # The clicked verdict comes first, and the transcript is shown as its judge saw it.
    found.sort(key=lambda verdict: (verdict.rubric != request.fields.get("rubric"), verdict.rubric, -verdict.judged_at))
    first = found[0]
    rubrics, judges = request.config.rubrics, request.config.settings.judges
    shown = sample and as_judged(sample.trace.transcript, rubrics.get(first.rubric), judges, first.final.model)
    return request.page("verdict.html", verdicts=found, sample=sample, shown=shown, labelled=labelled, rubrics=rubrics)
