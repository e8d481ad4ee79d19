"""A transcript as a judge read it. The blocks are taken from the prompt itself, so that the two cannot differ."""

import re
from typing import NamedTuple

from judgecore.settings.judges import JudgeModel, Judges
from judgecore.trace import Transcript
from rubrics.rendering import render, room_for_trace
from rubrics.rubric import Rubric

# Rendering keeps trace text from holding any of these tags.
_BLOCK = re.compile(r'<trace:(\w+)>\n(.*?)\n</trace:\1>|<trace:cut blocks="(\d+)"/>', re.DOTALL)
_CUT = re.compile(r'<trace:cut characters="(\d+)"/>')
# Lends its default limits where no model is named, or the one named is no longer set up.
_USUAL_JUDGE = JudgeModel(provider="openai", model="any")


class Block(NamedTuple):
    """`cut` characters were removed between `text` and `rest`; under the tag "cut", that many whole blocks."""

    tag: str
    text: str = ""
    cut: int = 0
    rest: str = ""


class Shown(NamedTuple):
    blocks: list[Block]
    cut: bool


def as_judged(transcript: Transcript, rubric: Rubric | None, judges: Judges, model: str | None = None) -> Shown:
    """Fitted to the context of `model`, which for a panel is several names joined by +."""
    named = (model or "").split("+")
    judge = min(
        (judge for judge in judges.cheap + judges.strong if judge.model in named),
        key=lambda judge: judge.context_tokens,
        default=_USUAL_JUDGE,
    )
    room = room_for_trace(rubric, judge) if rubric else judge.context_tokens
    text, cut = render(rubric.with_reference(transcript) if rubric else transcript, room)
    return Shown([_block(*match) for match in _BLOCK.findall(text)], cut)


def _block(tag: str, body: str, blocks_left_out: str) -> Block:
    if blocks_left_out:
        return Block("cut", cut=int(blocks_left_out))
    if cut := _CUT.search(body):
        return Block(tag, body[: cut.start()], int(cut[1]), body[cut.end() :])
    return Block(tag, body)
