"""Follows a conversation through its model calls. Each repeats all that came before, so only what it adds is kept."""

from collections import Counter, deque

from judgecore.settings.reading import Reading
from sampler.reading.dialects import Kind
from sampler.reading.envelopes import tool_arguments, tool_result
from sampler.reading.failure import failed_results
from sampler.reading.messages import Call, Item, Result, Turn
from sampler.reading.steps import Said, Step, Used
from sampler.reading.tree import Node


class Dialogue:
    def __init__(self, failed_tools: tuple[str, ...], reading: Reading) -> None:
        self.steps: list[Step] = []
        self._failed_tools = failed_tools
        self._reading = reading
        # How often each item has occurred in one conversation, for a user may well say "yes" twice.
        self._known: Counter[tuple[str, ...]] = Counter()
        self._calls: dict[str, Call] = {}
        self._unanswered: deque[Call] = deque()
        self._is_calling = False

    def recall(self, history: list[Item]) -> None:
        """Takes in what is not a step."""
        self._learn(history)

    def say(self, at: int, role: str, text: str) -> None:
        if text and self._learn([Turn(role, text)])[0][1]:
            self.steps.append(Said((at, len(self.steps)), role, text))

    def hear(self, node: Node) -> None:
        """Takes in a model call, or a run that has none beneath it."""
        # A graph returns its whole state, which begins with what it was given.
        is_repeated = node.kind is not Kind.MODEL and node.output.said("user")
        inputs = [] if is_repeated or node.input.content.is_cut else node.input.items
        if node.input.content.is_cut and node.kind is Kind.MODEL:
            self._give_up_waiting(node)
        items = inputs + node.output.items
        learnt = self._learn(items)
        # Whatever is new above a known reply is an old part of the conversation, reworded or summarised.
        start = max((i for i, item in enumerate(inputs) if not learnt[i][1] and not _is_prompt(item)), default=0)
        self._add(node, items, learnt, start)

    def hear_closing_results(self, run: Node) -> None:
        """Results that ended a run were shown to no model, so only the run's own output has them."""
        items = run.output.items
        start = max((index + 1 for index, item in enumerate(items) if not isinstance(item, Result)), default=0)
        if start < len(items):
            self._add(run, items, self._learn(items), start)

    def _give_up_waiting(self, node: Node) -> None:
        """The results of the last calls were in the part of this prompt that was cut off."""
        while self._is_calling and self._unanswered:
            call = self._unanswered.popleft()
            place = (node.span.start_ns, len(self.steps))
            self.steps.append(Used(place, call.id, call.name, tool_arguments(call.arguments), None))

    def _add(self, node: Node, items: list[Item], learnt: list[tuple[Call | None, bool]], start: int) -> None:
        failed = self._failures(node)
        at = node.span.start_ns if node.kind is Kind.MODEL else node.span.end_ns
        follows_reply = False
        for index, (item, (call, is_new)) in enumerate(zip(items, learnt, strict=True)):
            if is_new and index >= start:
                place = (at, len(self.steps))
                if isinstance(item, Result):
                    name, arguments = (call.name, tool_arguments(call.arguments)) if call else (item.name, "")
                    result = tool_result(item.value)
                    self.steps.append(Used(place, item.id, name, arguments, result, id(item) in failed))
                elif isinstance(item, Turn) and item.role != "system" and not node.is_aside:
                    # A user's message that opens a new conversation inside a run was composed by the application.
                    is_composed = item.role == "user" and node.run not in (None, node) and not follows_reply
                    self.steps.append(Said(place, "prompt" if is_composed else item.role, item.text))
            follows_reply = follows_reply or not _is_prompt(item)

    def _learn(self, items: list[Item]) -> list[tuple[Call | None, bool]]:
        """For each item, the call that it is or answers, and whether it is new."""
        learnt = []
        counts: Counter[tuple[str, ...]] = Counter()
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
            learnt.append((call, is_new))
        return learnt

    def _pair(self, item: Item) -> Call | None:
        """A result finds its call by id, or else takes the oldest of the last batch that is still waiting."""
        was_calling, self._is_calling = self._is_calling, isinstance(item, Call)
        if isinstance(item, Call):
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
        sides = [node.input, node.output] if node.kind is Kind.MODEL else [node.output]
        return {
            id(result)
            for side in sides
            if self._failed_tools and not side.content.is_cut
            for result, is_sure in failed_results(reversed(side.items), self._reading)
            if is_sure or result.name in ("", *self._failed_tools)
        }


def _is_prompt(item: Item) -> bool:
    return isinstance(item, Turn) and item.role != "assistant"
