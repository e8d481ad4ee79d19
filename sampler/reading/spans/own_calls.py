"""Recognises a gateway's record of one of tracejudge's own judge calls. Judging it would cause another, for ever."""

from judgecore.trace import JUDGE_PROMPT_CLOSING, JUDGE_PROMPT_MARK
from sampler.reading.content.messages import MessagePart, Turn


def has_judge_instructions(items: list[MessagePart]) -> bool:
    """Whether the system message is a judge's. That is proof enough, because a user cannot write a system message."""
    return any(isinstance(i, Turn) and i.role == "system" and i.text.startswith(JUDGE_PROMPT_MARK) for i in items)


def is_judge_record(items: list[MessagePart]) -> bool:
    """Whether a prompt is a judge's whose system message was dropped or merged into the user message.

    A user can paste such a text, so it must be the whole prompt, and the trace must hold no other work.
    """
    texts = [item.text.strip() for item in items if isinstance(item, Turn) and item.role == "user"]
    if not texts or len(texts) < len(items) or (len(texts) > 1 and not texts[0].startswith(JUDGE_PROMPT_MARK)):
        return False
    return texts[0].startswith(("<trace:", JUDGE_PROMPT_MARK)) and texts[-1].endswith(f">\n{JUDGE_PROMPT_CLOSING}")


def could_be_a_verdict(reply: str) -> bool:
    return "justification" in reply and "verdict" in reply
