"""Decides which replies are cached for later calls with the same prompt, and for how long."""

from judgecore.prompt import Prompt, Reply, is_flagged
from judgecore.settings import Settings
from judgecore.times import DAY
from rubrics.prompt.reply import MalformedReply, read_reply

_REUSE_DAYS = 7


def reuse_seconds(settings: Settings) -> float:
    """A reply may quote its trace, so it is kept no longer than transcripts are."""
    return min(_REUSE_DAYS, settings.privacy.transcript_days) * DAY


def is_worth_keeping(prompt: Prompt, reply: Reply) -> bool:
    """A malformed reply may be a transient fault, so it must not become this prompt's answer for a week.

    A flagged prompt's refusal is cached, so that the prompt is never sent twice.
    """
    if is_flagged(reply.error):
        return True
    # Only a verdict's reply is stored under its trace's id, by which erasure finds it.
    if "verdict" not in prompt.schema["properties"]:
        return False
    try:
        read_reply(reply.text, prompt.schema)
    except MalformedReply:
        return False
    return not reply.error
