"""Serves the page of one conversation: its stitched transcript, its verdicts, and its turns with theirs."""

import time

from aiohttp import web

from judgecore.errors import NotFound
from tracejudge.console.page_request import PageRequest
from tracejudge.console.pages.verdict_page import clicked_verdict, judged_values
from tracejudge.queries.verdicts.conversations import conversation_revision
from tracejudge.queries.verdicts.explanation import explain_conversation
from tracejudge.queries.verdicts.transcripts import judged_subject


def conversation_page(request: PageRequest) -> web.Response:
    database, config = request.database, request.config
    if not (found := conversation_revision(database, request.http.match_info["key"], request.fields.get("revision"))):
        raise NotFound("This conversation is no longer stored: it has expired or been erased.")
    return request.page(
        "conversation.html",
        conversation=explain_conversation(database, config, found.conversation, time.time()),
        reason=found.conversation.outcome.reason,
        turns=found.turns,
        others=found.others,
        **judged_values(request, judged_subject(database, config, found.subject_id, **clicked_verdict(request))),
    )
