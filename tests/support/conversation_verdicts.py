"""Verdicts on whole conversations."""

from dataclasses import replace

from judgecore.trace import Conversation
from tests.support.traces import trace_id


def as_conversation(verdict, name, revision=1, earlier_turns=None):
    """The verdict as one on the conversation `name`, whose last turn is the verdict's trace."""
    turns = (*(earlier_turns or [trace_id((name, turn)) for turn in range(revision)]), verdict.trace_id)
    return replace(verdict, conversation_id=name, conversation=Conversation(trace_id(name), revision, turns))
