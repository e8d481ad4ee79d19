"""Serves the page of one conversation: its stitched transcript, its verdicts, and its turns with theirs."""

import time

from aiohttp import web

from judgecore.store.calibration import labels
from judgecore.store.ingest import conversations
from judgecore.trace import Conversation
from tracejudge.console.page_request import NotFound, PageRequest
from tracejudge.console.verdict_page import judged_values
from tracejudge.queries.conversations import turn_summaries, verdicts_at_any_status
from tracejudge.queries.explanation import explain_conversation


def conversation_page(request: PageRequest) -> web.Response:
    """Shows the revision that the address names, or else the newest one that has a verdict."""
    key = request.http.match_info["key"]
    with request.database.read() as connection:
        record = conversations.get(connection, [key]).get(key)
        if not record or not record.conversation_id:
            raise NotFound("This conversation is no longer stored: it has expired or been erased.")
        found = verdicts_at_any_status(connection, record.subject_ids)
        revisions = {each.conversation.revision: each.conversation for each in found if each.conversation}
        named = (number for number in revisions if str(number) == request.fields.get("revision"))
        number = next(named, max(revisions, default=record.outcome.revision))
        subject_id = Conversation(key, number, ()).subject_id
        sample, labelled = labels.sample_of(connection, subject_id), labels.of_trace(connection, subject_id)
        judged = revisions.get(number) or (sample and sample.conversation)
        turns = turn_summaries(connection, key, judged.trace_ids if judged else ())
    others = [verdict for verdict in found if verdict.subject_id != subject_id]
    return request.page(
        "conversation.html",
        conversation=explain_conversation(request.database, request.config, record, time.time()),
        reason=record.outcome.reason,
        turns=turns,
        others=sorted(others, key=lambda verdict: -verdict.judged_at),
        **judged_values(request, [each for each in found if each.subject_id == subject_id], sample, labelled),
    )
