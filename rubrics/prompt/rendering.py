"""Writes a transcript as a judge reads it. Its text cannot close its block or start a turn.

What people and models wrote stays verbatim. Tool results lose their JSON spacing, and are not shown twice.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from judgecore.prompt import BYTES_PER_TOKEN, estimate_tokens
from judgecore.settings.judges import JudgeModel
from judgecore.trace import JUDGE_PROMPT_CLOSING, MISSING, Message, OfferedTool, ToolCall, Transcript
from rubrics.prompt.escaping import escape_tags
from rubrics.prompt.tool_list import shortened_tool_list, tool_list
from rubrics.prompt.truncation import Priority, PromptBlock, byte_size, fit, without_json_spacing
from rubrics.rubric import Rubric

LEAST_ROOM_TOKENS = 300

_TAG_OF_ROLE = {role: role for role in ("user", "assistant", "system", "tool", "prompt", "outcome", MISSING)}
_TAG_OF_ROLE |= {"stopped": "outcome", "handover": "outcome"}
_PRIORITY_OF_TAG = {"prompt": Priority.ASIDE, "outcome": Priority.SUPPORT, "user": Priority.SUPPORT}
_PRIORITY_OF_TAG |= {MISSING: Priority.SUPPORT}
_NESTING = ("<trace:sub_agent>", "</trace:sub_agent>")
_NESTING_BYTES = sum(len(tag) + 1 for tag in _NESTING)
# Steps that lie deeper are shown at this depth, still in order and under their agents' names.
_DEEPEST = 6
_NOT_IN_A_NAME = re.compile(r"[^\w .:()\[\]-]")
_LONGEST_NAME = 64
# Each comparison reads all the results, so without a bound the time would grow with the square of the size.
_MOST_TEXTS_COMPARED = 200
_REPEAT = '<trace:repeat note="the same result as the last time that this call was made"/>'
_AGENT_BLOCK = re.compile(r"<trace:(tools|system)[ >]")


class Rendered(NamedTuple):
    text: str
    cut: bool


@dataclass(slots=True)
class _Tagged(PromptBlock):
    tag: str
    text: str
    attributes: str
    depth: int
    tools: Sequence[OfferedTool] = ()
    is_repeat: bool = False

    def open_turn(self, number: int | None) -> None:
        if number:
            self.attributes += (attribute := f' turn="{number}"')
            self.markup += len(attribute)


class _Record:
    """The blocks in the order in which they are shown, and grouped into the turns that are left out together."""

    def __init__(self, show_repeats: bool) -> None:
        self._show_repeats = show_repeats
        self._last_results: dict[tuple[str, str, str], str] = {}
        self.blocks: list[_Tagged] = []
        self.turns: list[list[_Tagged]] = []
        # The results of the calls whose sub-agents are still being listed, each with its call's depth.
        self._waiting: list[tuple[int, _Tagged]] = []

    def add(self, tag: str, text: str, priority: Priority, agent: str = "", depth: int = 0) -> _Tagged:
        while self._waiting and self._waiting[-1][0] >= depth:
            self.blocks.append(self._waiting.pop()[1])
        self.blocks.append(block := _tagged(tag, text, priority, agent, depth))
        self.turns.append([block])
        return block

    def add_call(self, call: ToolCall, *, has_sub_agent: bool, is_the_answer: bool) -> None:
        """A sub-agent's reply, or a result that the user got as the answer, may be judged on its form."""
        priority = Priority.SUPPORT if call.failed or has_sub_agent else Priority.DETAIL
        self.add("tool_call", f"{call.name} {call.arguments}", priority, call.agent, call.depth)
        is_verbatim, asked = has_sub_agent or is_the_answer, (call.agent, call.name, call.arguments)
        text = call.result if is_verbatim else without_json_spacing(call.result)
        result = _tagged("failed_tool_result" if call.failed else "tool_result", text, priority, "", call.depth)
        if not (is_verbatim or self._show_repeats) and len(text) > len(_REPEAT):
            result.is_repeat = self._last_results.get(asked) == text
        if result.is_repeat:
            result.size = result.kept = len(_REPEAT)
        self._last_results[asked] = text
        self.turns[-1].append(result)
        self._waiting.append((call.depth, result))


def room_for_trace(rubric: Rubric, judge: JudgeModel) -> int:
    """The tokens that are left beside the rubric and the reply."""
    reply_tokens = min(judge.max_output_tokens, judge.context_tokens // 4)
    return judge.context_tokens - estimate_tokens(byte_size(rubric.system)) - reply_tokens


def render(
    transcript: Transcript,
    room_tokens: int,
    pair: tuple[str, str] | None = None,
    escape: Callable[[str], str] = escape_tags,
) -> Rendered:
    """`pair` is two answers to show in place of the transcript's own. The generating model is never named."""
    room = int(room_tokens * BYTES_PER_TOKEN) - len(JUDGE_PROMPT_CLOSING)
    record = _record(transcript, pair, show_repeats=False)
    cut = fit(record.turns, room)
    if cut and any(block.is_repeat for block in record.blocks):
        # A cut may have taken the very result that a repeat refers to.
        record = _record(transcript, pair, show_repeats=True)
        fit(record.turns, room)
    return Rendered("\n".join([*_parts(record.blocks, escape), JUDGE_PROMPT_CLOSING]), cut)


def split_after_agents(text: str) -> list[str]:
    """Splits a rendered record where the parts that other traces may share end, so that those can be cached.

    The record opens with the agents' tools and instructions. It is split after the first two of these and the last.
    """
    ends = [0]
    while (block := _AGENT_BLOCK.match(text, ends[-1])) and (at := text.find(f"</trace:{block[1]}>\n", ends[-1])) > 0:
        ends.append(text.index("\n", at) + 1)
    return [text[start:end] for start, end in pairwise([*ends[:3], *ends[3:][-1:], len(text)])]


def _record(transcript: Transcript, pair: tuple[str, str] | None, show_repeats: bool) -> _Record:
    record = _Record(show_repeats)
    for agent in transcript.agents:
        # The tools come first, so that they can be cached even where the instructions name the user or the time.
        if agent.tools:
            record.add("tools", tool_list(agent.tools), Priority.SUPPORT, agent.name).tools = agent.tools
        if agent.system:
            record.add("system", agent.system, Priority.SUPPORT, agent.name)
    for message in transcript.history:
        if message.role == MISSING:
            record.add(MISSING, message.text, Priority.SUPPORT)
            continue
        text = without_json_spacing(message.text) if message.role == "tool" else message.text
        record.add(f"earlier_{_tag(message)}", text, Priority.DETAIL)
    turn_numbers = {start: number for number, start in enumerate(transcript.turn_starts, 2)}
    record.add("request", transcript.request, Priority.ESSENTIAL).open_turn(1 if turn_numbers else None)
    steps = transcript.steps
    delivering = [] if transcript.answer else transcript.tool_calls[-1:]
    for index, step in enumerate(steps, 1):
        if isinstance(step, ToolCall):
            has_sub_agent = index < len(steps) and steps[index].depth > step.depth
            record.add_call(step, has_sub_agent=has_sub_agent, is_the_answer=step in delivering)
        # The run's own remarks would give away which of a pair it wrote.
        elif not pair or step.role == "user":
            priority = _PRIORITY_OF_TAG.get(tag := _tag(step), Priority.DETAIL)
            record.add(tag, step.text, priority, step.agent, step.depth).open_turn(turn_numbers.get(index - 1))
    for text in _not_in_a_result(transcript):
        record.add("retrieved", text, Priority.DETAIL)
    if transcript.reference:
        record.add("reference", transcript.reference, Priority.ESSENTIAL)
    if pair:
        record.add("first_answer", pair[0], Priority.ESSENTIAL)
        record.add("second_answer", pair[1], Priority.ESSENTIAL)
    else:
        record.add("answer", transcript.answer, Priority.ESSENTIAL, transcript.answered_by)
    return record


def _not_in_a_result(transcript: Transcript) -> Sequence[str]:
    """The retrieved texts that no tool returned, whether as they are or quoted inside JSON or a Python object."""
    if not transcript.retrieved or not (results := "\0".join(call.result for call in transcript.tool_calls)):
        return transcript.retrieved
    compared = transcript.retrieved[:_MOST_TEXTS_COMPARED]
    returned = {text for text in compared if any(spelling in results for spelling in _spellings(text.strip()))}
    return [text for text in transcript.retrieved if text not in returned]


def _spellings(text: str) -> set[str]:
    return {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]}


def _tagged(tag: str, text: str, priority: Priority, agent: str, depth: int) -> _Tagged:
    attributes = f' agent="{escape_tags(_NOT_IN_A_NAME.sub("_", _short_name(agent)))}"' if agent else ""
    size, depth = byte_size(text), min(max(depth, 0), _DEEPEST)
    return _Tagged(priority, size, size, byte_size(attributes) + depth * _NESTING_BYTES, tag, text, attributes, depth)


def _short_name(name: str) -> str:
    """Keeps both ends, since the number that tells two agents of one name apart comes last."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 11]}...{name[-8:]}"


def _tag(message: Message) -> str:
    return _TAG_OF_ROLE.get(message.role, "message")


def _parts(blocks: list[_Tagged], escape: Callable[[str], str]) -> Iterator[str]:
    depth = 0
    for is_left_out, group in groupby(blocks, lambda block: block.kept is None):
        if is_left_out:
            yield f'<trace:cut blocks="{len(list(group))}"/>'
            continue
        for block in group:
            yield from [_NESTING[block.depth < depth]] * abs(block.depth - depth)
            depth = block.depth
            yield f"<trace:{block.tag}{block.attributes}>\n{_body(block, escape)}\n</trace:{block.tag}>"


def _body(block: _Tagged, escape: Callable[[str], str]) -> str:
    if block.is_repeat:
        return _REPEAT
    kept = block.kept or 0
    if kept == block.size:
        return escape(block.text)
    if block.tools and (head := shortened_tool_list(block.tools, kept)):
        tail = ""
    else:
        text = "\n".join(tool.name for tool in block.tools) or block.text
        tail_size = kept // 3
        head = text[:kept].encode(errors="replace")[: kept - tail_size].decode(errors="ignore")
        tail = text[-tail_size:].encode(errors="replace")[-tail_size:].decode(errors="ignore") if tail_size else ""
    return f'{escape(head)}<trace:cut characters="{len(block.text) - len(head) - len(tail)}"/>{escape(tail)}'
