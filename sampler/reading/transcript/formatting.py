"""Turns what was read into the text of a transcript."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from judgecore.trace import Message, ToolCall
from sampler.reading.content.envelopes import plain_text, tool_arguments, tool_result, unwrap
from sampler.reading.content.messages import CallPart, MessagePart, Turn
from sampler.reading.content.payload import as_text, decode, first, presentable
from sampler.reading.spans.dialects import MODEL, RETRIEVER
from sampler.reading.spans.pauses import is_handoff, is_pause
from sampler.reading.transcript.steps import MessageStep, Step, ToolStep, without_traceback
from sampler.reading.transcript.tree import Node

_NO_RESULT = "[no result was recorded]"
_LEFT_WAITING = (
    "The trace ends with the tool call above. It may be waiting for approval, or have been run outside this trace."
)
_ENDED_ON_A_TOOL = "The run stopped after the tool call above, with no closing answer."
_DOCUMENT_KEYS = ("page_content", "content", "text", "document.content", "kwargs", "node")
_LONGEST_ERROR = 1000
_SHORTEST_TEMPLATE = 80


def call_as_text(name: str, arguments: str) -> str:
    return f"[called {name} with {arguments or 'no arguments'}]"


def history(items: list[MessagePart]) -> tuple[Message, ...]:
    messages = []
    for item in items:
        if isinstance(item, Turn):
            role, text = item.role, item.text
        elif isinstance(item, CallPart):
            role, text = "assistant", call_as_text(item.name, tool_arguments(item.arguments))
        else:
            role, text = "tool", tool_result(item.value)
        if role != "system":
            messages.append(Message(role, presentable(text)))
    return tuple(messages)


def steps(
    happened: Iterable[tuple[Step, int]],
    name_of: Callable[[Node | None], str],
    request: str,
    documents: tuple[str, ...],
) -> Iterator[Message | ToolCall]:
    """`happened` gives each step with its depth."""
    for step, depth in happened:
        if not isinstance(step, MessageStep):
            texts = (step.name or "tool", step.arguments, _NO_RESULT if step.result is None else step.result)
            name, arguments, result = map(presentable, texts)
            yield ToolCall(name, arguments, result, step.failed, name_of(step.by), depth)
        elif step.role != "prompt" or not _only_repeats(step.text, request, documents):
            yield Message(step.role, presentable(step.text), name_of(step.by), depth)


def _only_repeats(prompt: str, request: str, documents: tuple[str, ...]) -> bool:
    is_wrapper = len(prompt) < len(request) + _SHORTEST_TEMPLATE
    return request in prompt and (is_wrapper or (bool(documents) and documents[0] in prompt))


def failure(candidates: list[Node], subject: str) -> str:
    """Describes the error of the first of the spans that failed, or returns an empty string."""
    for observation in (node.observation for node in candidates):
        if observation.has_failed() and not is_pause(observation) and not is_handoff(observation):
            error = without_traceback(observation.error_text())[:_LONGEST_ERROR] or "no message was recorded"
            return presentable(f"{subject} ended with an error: {error}")
    return ""


def ending(main: list[Node], judged: Node, happened: list[Step], *, has_answer: bool) -> Iterator[Message]:
    """Says how the run ended, unless it simply ended with its answer."""
    candidates = [judged] if has_answer else [judged, *[node for node in main if node.kind is MODEL][-1:]]
    if error := failure(candidates, "The run"):
        yield Message("outcome", error)
    if error or has_answer:
        return
    last = happened[-1] if happened else None
    prompted = [node for node in main if node.kind is MODEL and node.input.exists]
    was_silent = any(model.output.content.messages and not model.output.items for model in prompted[-1:])
    if isinstance(last, ToolStep) and not last.failed and not was_silent:
        # A handoff, or a tool that delivers the result itself, rightly needs no words after it.
        yield Message("stopped", _LEFT_WAITING if last.result is None else _ENDED_ON_A_TOOL)
    else:
        yield Message("outcome", "The run ended here, with no closing answer.")


def retrieved(nodes: list[Node]) -> tuple[str, ...]:
    texts = (
        plain_text(document, _DOCUMENT_KEYS)
        for node in nodes
        if node.kind is RETRIEVER
        for document in _documents(node)
    )
    return tuple(dict.fromkeys(presentable(text) for text in texts if text))


def _documents(node: Node) -> list[Any]:
    attributes, layout = node.observation.attributes, node.observation.layout
    for key in layout.keys.documents:
        if key in layout.lists:
            return layout.unflatten(key, attributes)
    found = unwrap(decode(first(attributes, layout.keys.documents + layout.keys.output))[0])
    if isinstance(found, dict):
        found = first(found, ("documents", "output", "results", "nodes")) or found
    return found if isinstance(found, list) else [plain_text(found, _DOCUMENT_KEYS) or as_text(found)]
