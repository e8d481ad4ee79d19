"""Extracts steps from successive model calls. Each repeats the conversation so far, so only what is new is kept."""

import re
from collections import defaultdict, deque

from judgecore.settings.reading import ReadingSettings
from sampler.reading.content.envelopes import tool_arguments, tool_result
from sampler.reading.content.messages import CallPart, MessagePart, Result, Turn
from sampler.reading.spans.dialects import MODEL
from sampler.reading.spans.tool_failure import failed_results
from sampler.reading.transcript.steps import MessageStep, Step, ToolStep
from sampler.reading.transcript.tree import Node

_ADK_CONTEXT = re.compile(r"For context:.{0,1000}?\[[^\]\n]{1,100}\] (?:said|called tool|thought|`)", re.DOTALL)


class Dialogue:
    def __init__(self, failed_tools: tuple[str, ...], reading: ReadingSettings) -> None:
        self.steps: list[Step] = []
        self._failed_tools = failed_tools
        self._reading = reading
        # How often each item has occurred in one conversation, for a user may well say "yes" twice.
        self._known: dict[tuple[str, ...], int] = defaultdict(int)
        self._calls: dict[str, CallPart] = {}
        self._unanswered: deque[CallPart] = deque()
        self._is_calling = False
        # The model call that asked for each tool. After a handoff, the result is in another agent's prompt.
        self._askers: dict[tuple[str, str], Node] = {}

    def add_message(self, at: int, role: str, text: str) -> None:
        if text and self.mark_seen([Turn(role, text)])[0][1]:
            self.steps.append(MessageStep((at, len(self.steps)), role, text))

    def add_messages(self, node: Node) -> None:
        """Adds the new messages of a model call, or of a run that has no model call beneath it."""
        # A graph returns its whole state, which begins with what it was given.
        is_repeated = node.kind is not MODEL and node.output.texts_by("user")
        inputs = [] if is_repeated or node.input.content.is_cut else node.input.items
        if node.input.content.is_cut and node.kind is MODEL:
            self._add_unanswered_calls(node)
        items = inputs + node.output.items
        marks = self.mark_seen(items)
        # An unseen message before a known reply is an old part of the conversation, reworded or summarised.
        start = max((i for i, item in enumerate(inputs) if not marks[i][1] and not _is_prompt(item)), default=0)
        self._add(node, items, marks, start)
        if node.kind is MODEL:
            self._askers |= {(item.id, item.name): node for item in node.output.items if isinstance(item, CallPart)}

    def add_closing_results(self, run: Node) -> None:
        """Results that ended a run were shown to no model, so only the run's own output has them."""
        items = run.output.items
        start = max((index + 1 for index, item in enumerate(items) if not isinstance(item, Result)), default=0)
        if start < len(items):
            self._add(run, items, self.mark_seen(items), start)

    def _add_unanswered_calls(self, node: Node) -> None:
        """Adds the waiting calls without results, since those were in the truncated part of this prompt."""
        while self._is_calling and self._unanswered:
            call = self._unanswered.popleft()
            position = (node.span.start_ns, len(self.steps))
            asker = self._askers.get((call.id, call.name), node)
            self.steps.append(ToolStep(position, call.id, call.name, tool_arguments(call.arguments), None, by=asker))

    def _add(self, node: Node, items: list[MessagePart], marks: list[tuple[CallPart | None, bool]], start: int) -> None:
        failed = self._failures(node)
        at = node.span.start_ns if node.kind is MODEL else node.span.end_ns
        follows_reply = False
        for index, (item, (call, is_new)) in enumerate(zip(items, marks, strict=True)):
            if is_new and index >= start:
                position = (at, len(self.steps))
                if isinstance(item, Result):
                    name, arguments = (call.name, tool_arguments(call.arguments)) if call else (item.name, "")
                    result = tool_result(item.value)
                    is_own = index >= len(items) - len(node.output.items)
                    asker = node if is_own else self._askers.get((call.id if call else "", name))
                    self.steps.append(ToolStep(position, item.id, name, arguments, result, id(item) in failed, asker))
                elif isinstance(item, Turn) and item.role != "system" and not self._is_internal_turn(node, item):
                    # A user's message that opens a new conversation inside a run was composed by the application.
                    is_composed = item.role == "user" and node.run not in (None, node) and not follows_reply
                    # No user speaks to a sub-agent.
                    role = "prompt" if is_composed or (item.role == "user" and node.caller) else item.role
                    self.steps.append(MessageStep(position, role, item.text, None if role == "user" else node))
            follows_reply = follows_reply or not _is_prompt(item)

    def _is_internal_turn(self, node: Node, turn: Turn) -> bool:
        """Whether a turn is internal, such as one agent's work that is passed to the next as a user message."""
        if node.is_background or turn.role != "user":
            return node.is_background
        is_passed_on = node.agent and ("assistant", turn.text.strip()) in self._known
        return bool(is_passed_on or _ADK_CONTEXT.match(turn.text))

    def mark_seen(self, items: list[MessagePart]) -> list[tuple[CallPart | None, bool]]:
        """Marks items as known. Returns for each the call that it is or answers, and whether it is new."""
        marks = []
        counts: dict[tuple[str, ...], int] = defaultdict(int)
        for item in items:
            call = self._pair(item)
            key: tuple[str, ...]
            if isinstance(item, Turn):
                key = (item.role, item.text.strip())
            else:
                key = (type(item).__name__, item.id, call.name if call else item.name)
            counts[key] += 1
            is_new = counts[key] > self._known[key]
            self._known[key] += is_new
            marks.append((call, is_new))
        return marks

    def _pair(self, item: MessagePart) -> CallPart | None:
        """Returns the call that an item is or answers. A result matches by id, or else the oldest waiting call."""
        was_calling, self._is_calling = self._is_calling, isinstance(item, CallPart)
        if isinstance(item, CallPart):
            if not was_calling:
                self._unanswered.clear()
            self._calls[item.id] = item
            self._unanswered.append(item)
            return item
        if isinstance(item, Turn):
            return None
        if item.id and item.id in self._calls:
            return self._calls[item.id]
        return self._unanswered.popleft() if self._unanswered else None

    def _failures(self, node: Node) -> set[int]:
        if not self._failed_tools:
            return set()
        sides = [node.input, node.output] if node.kind is MODEL else [node.output]
        return {
            id(result)
            for side in sides
            if not side.content.is_cut
            for result, is_sure in failed_results(reversed(side.items), self._reading)
            if is_sure or result.name in ("", *self._failed_tools)
        }


def _is_prompt(item: MessagePart) -> bool:
    return isinstance(item, Turn) and item.role != "assistant"
