"""Writes a transcript as a judge reads it. The text stays verbatim, but cannot close its block or start a turn."""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from judgecore.settings.judges import JudgeModel
from judgecore.trace import Message, Transcript
from rubrics.fitting import Block, Worth, byte_size, fit
from rubrics.rubric import Rubric

# Prose takes about four bytes a token and JSON about three. Denser text that overflows is sent again, halved.
BYTES_PER_TOKEN = 3
LEAST_ROOM_TOKENS = 300

_OUR_TAG = r"[\W_]{0,8}trace\W{0,3}[:\uff1a]"
# Self-hosted servers read their chat template's control tokens even inside a message.
_ANGLE = re.compile(rf"<(?={_OUR_TAG}|[|\uff5c]|\w{{1,20}}\|>|/?s>|(?:start|end)_of_turn>|/?SYS>>)", re.IGNORECASE)
_WIDE_ANGLE = re.compile(rf"[\uff1c\ufe64\u2039\u2329\u3008\u27e8](?={_OUR_TAG})", re.IGNORECASE)
_BRACKET = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_RESULTS|TOOL_CALLS|AVAILABLE_TOOLS)\])")
_ROLES = {"user", "assistant", "system", "tool", "prompt", "outcome", "handover"}
_WORTH_OF_ROLE = {"prompt": Worth.ASIDE, "outcome": Worth.SUPPORT, "handover": Worth.SUPPORT}
_CLOSING = "That is the whole record. Judge it by your instructions, and reply with the JSON object alone."


class Rendered(NamedTuple):
    text: str
    cut: bool


def room_for_trace(rubric: Rubric, judge: JudgeModel) -> int:
    """The tokens that are left beside the rubric and the reply."""
    reply_tokens = min(judge.max_output_tokens, judge.context_tokens // 4)
    return judge.context_tokens - byte_size(rubric.system) // BYTES_PER_TOKEN - reply_tokens


def render(transcript: Transcript, room_tokens: int, pair: tuple[str, str] | None = None) -> Rendered:
    """`pair` is two answers to show in place of the transcript's own. The generating model is never named."""
    turns = list(_turns(transcript, pair))
    cut = fit(turns, room_tokens * BYTES_PER_TOKEN - len(_CLOSING))
    parts: list[str] = []
    for left_out, blocks in groupby(chain.from_iterable(turns), lambda block: block.kept is None):
        if left_out:
            parts.append(f'<trace:cut blocks="{len(list(blocks))}"/>')
        else:
            parts += (f"<trace:{block.tag}>\n{_body(block)}\n</trace:{block.tag}>" for block in blocks)
    return Rendered("\n".join([*parts, _CLOSING]), cut)


def _turns(transcript: Transcript, pair: tuple[str, str] | None) -> Iterator[tuple[Block, ...]]:
    if transcript.system:
        yield (_block("system", transcript.system, Worth.SUPPORT),)
    for message in transcript.history:
        yield (_block(f"earlier_{_role(message)}", message.text, Worth.DETAIL),)
    yield (_block("request", transcript.request, Worth.ESSENTIAL),)
    for step in transcript.steps:
        if not isinstance(step, Message):
            worth, result = (Worth.SUPPORT, "failed_tool_result") if step.failed else (Worth.DETAIL, "tool_result")
            yield _block("tool_call", f"{step.name} {step.arguments}", worth), _block(result, step.result, worth)
        # The run's own remarks would give away which of a pair it wrote.
        elif not pair or step.role == "user":
            yield (_block(_role(step), step.text, _WORTH_OF_ROLE.get(step.role, Worth.DETAIL)),)
    for text in transcript.retrieved:
        yield (_block("retrieved", text, Worth.DETAIL),)
    if transcript.reference:
        yield (_block("reference", transcript.reference, Worth.ESSENTIAL),)
    if pair:
        yield _block("first_answer", pair[0], Worth.ESSENTIAL), _block("second_answer", pair[1], Worth.ESSENTIAL)
    else:
        yield (_block("answer", transcript.answer, Worth.ESSENTIAL),)


def _block(tag: str, text: str, worth: Worth) -> Block:
    size = byte_size(text)
    return Block(tag, text, worth, size, kept=size)


def _role(message: Message) -> str:
    return message.role if message.role in _ROLES else "message"


def _body(block: Block) -> str:
    kept = block.kept or 0
    if kept == block.size:
        return _defused(block.text)
    tail_size = kept // 3
    head = block.text[:kept].encode(errors="replace")[: kept - tail_size].decode(errors="ignore")
    tail = block.text[-tail_size:].encode(errors="replace")[-tail_size:].decode(errors="ignore") if tail_size else ""
    return f'{_defused(head)}<trace:cut characters="{len(block.text) - len(head) - len(tail)}"/>{_defused(tail)}'


def _defused(text: str) -> str:
    if "<" in text:
        text = _ANGLE.sub("&lt;", text)
    if "[" in text:
        text = _BRACKET.sub("&#91;", text)
    return text if text.isascii() else _WIDE_ANGLE.sub("&lt;", text)
