"""Splits a transcript into blocks for display. They come from the judge's prompt, so the two cannot differ."""

import re
from typing import NamedTuple

from judgecore.settings.judges import JudgeModel, Judges
from judgecore.trace import Transcript
from rubrics.prompt.rendering import render, room_for_trace
from rubrics.rubric import Rubric

# Rendering escapes these tags in trace text, so each match is a real tag.
_PART = re.compile(
    r'<(?P<nesting>/?)trace:sub_agent>|<trace:cut blocks="(?P<left_out>\d+)"/>'
    r'|<trace:(?P<tag>\w+)(?: agent="(?P<agent>[^"]*)"| turn="(?P<turn>\d+)")*>'
    r"\n(?P<body>.*?)\n</trace:(?P=tag)>",
    re.DOTALL,
)
_CUT = re.compile(r'<trace:cut characters="(\d+)"/>')
# This judge's default limits apply when no model is named, or the named one is no longer configured.
_DEFAULT_JUDGE = JudgeModel(provider="openai", model="any")


class TranscriptBlock(NamedTuple):
    """`cut` characters were removed between `text` and `rest`; under the tag "cut", that many whole blocks.

    The tags "sub_agent" and "/sub_agent" have no text, and enclose the blocks of a sub-agent. In a conversation,
    `turn` is the number of the turn that the block opens.
    """

    tag: str
    text: str = ""
    cut: int = 0
    rest: str = ""
    agent: str = ""
    turn: int = 0


class ShownTranscript(NamedTuple):
    blocks: list[TranscriptBlock]
    cut: bool


def as_judged(
    transcript: Transcript, rubric: Rubric | None, judges: Judges, model: str | None = None
) -> ShownTranscript:
    """Shortens the transcript as it was for the context of `model`. A panel's models are joined by +."""
    named = (model or "").split("+")
    judge = min(
        (judge for judge in judges.cheap + judges.strong if judge.model in named),
        key=lambda judge: judge.context_tokens,
        default=_DEFAULT_JUDGE,
    )
    room = room_for_trace(rubric, judge) if rubric else judge.context_tokens
    text, cut = render(rubric.with_reference(transcript) if rubric else transcript, room)
    return ShownTranscript([_block(part) for part in _PART.finditer(text)], cut)


def _block(part: re.Match[str]) -> TranscriptBlock:
    if part["nesting"] is not None:
        return TranscriptBlock(f"{part['nesting']}sub_agent")
    if part["left_out"]:
        return TranscriptBlock("cut", cut=int(part["left_out"]))
    tag, body, agent, turn = part["tag"], part["body"], part["agent"] or "", int(part["turn"] or 0)
    if cut := _CUT.search(body):
        return TranscriptBlock(tag, body[: cut.start()], int(cut[1]), body[cut.end() :], agent, turn)
    return TranscriptBlock(tag, body, agent=agent, turn=turn)
