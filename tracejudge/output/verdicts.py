"""Prints verdicts as a table or as JSON."""

import textwrap
from collections.abc import Iterable
from datetime import UTC, datetime

from judgecore.chunks import chunks
from judgecore.verdict import Verdict
from tracejudge.output.terminal import complain, print_json, print_table, say, shorten
from tracejudge.queries.verdicts.explanation import ConversationExplanation, Explanation

_HEADINGS = ("time (UTC)", "rubric", "verdict", "judge", "reasoning")


def print_verdicts(verdicts: Iterable[Verdict], as_json: bool, filtered: bool = False) -> None:
    if as_json:
        print_json(verdict.record() for verdict in verdicts)
        return
    page = None
    # A table is held in memory until it is printed, so a long listing is printed in pages.
    for page in chunks(verdicts, 200):
        judged = "trace or conversation" if any(verdict.conversation for verdict in page) else "trace"
        print_table((judged, *_HEADINGS), map(_row, page))
    if not page:
        complain(
            f"No verdicts{' match these filters' if filtered else ''}. `tracejudge status` shows what has arrived."
        )


def _row(verdict: Verdict) -> tuple[str, ...]:
    final = verdict.final
    judge = f"{final.model or final.tier} ({verdict.escalation})" if verdict.escalation else final.model or final.tier
    thumb = f", user: {verdict.feedback.value}" if verdict.feedback else ""
    return (
        shorten(verdict.conversation_id, 64) if verdict.conversation else verdict.trace_id[:12],
        f"{datetime.fromtimestamp(verdict.traced_at, UTC):%Y-%m-%d %H:%M}",
        verdict.rubric,
        (final.label or verdict.status) + (f" in turn {final.failing_turn}" if final.failing_turn else "") + thumb,
        judge,
        shorten(final.error or final.reasoning, 200),
    )


def print_judgments(verdict: Verdict) -> None:
    """Prints each tier's judgment in full."""
    for judgment in filter(None, [verdict.first, verdict.strong]):
        confidence = "" if judgment.confidence is None else f", confidence {judgment.confidence:g}"
        say(f"  {judgment.tier} ({judgment.model or 'no model'}): {judgment.label or 'unscored'}{confidence}")
        say(
            textwrap.fill(
                judgment.error or judgment.reasoning or "", 100, initial_indent="    ", subsequent_indent="    "
            )
        )


def print_explanation(found: Explanation | ConversationExplanation) -> None:
    if isinstance(found, Explanation):
        say(f"{found.trace_id}: {found.fate}\n{found.detail}")
    else:
        say(f"Conversation {conversation_name(found.conversation_id, found.service)}: {found.fate}\n{found.detail}")
        for number, trace_id in enumerate(found.trace_ids, 1):
            say(f"  turn {number:<4}{trace_id}")
    for verdict in found.verdicts:
        turns = f", after {len(verdict.conversation.trace_ids)} turns" if verdict.conversation else ""
        say(f"\n{verdict.rubric} (version {verdict.rubric_version}){turns}{', since replaced' * verdict.replaced}")
        print_judgments(verdict)
    if isinstance(found, Explanation) and found.conversation:
        say()
        print_explanation(found.conversation)


def conversation_name(conversation_id: str, service: str | None) -> str:
    """Keeps both on one line, so that an id cannot pass for a line of our own."""
    return shorten(conversation_id, 200) + (f" of {shorten(service, 80)}" if service else "")
