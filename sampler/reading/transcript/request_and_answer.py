"""Finds a trace's request, the history before it, and its final answer."""

import re
from dataclasses import dataclass, field

from sampler.reading.content.envelopes import tool_arguments, tool_result, unwrap
from sampler.reading.content.messages import CallPart, MessagePart, Result, Turn, role_of
from sampler.reading.content.payload import as_text, data_in, decode, first
from sampler.reading.content.truncation import is_at_a_limit
from sampler.reading.spans.dialects import ANSWERING_TOOLS, MODEL
from sampler.reading.spans.offered_tools import is_output_tool
from sampler.reading.transcript.steps import MessageStep, Step, ToolStep
from sampler.reading.transcript.tree import Node, Parsed

# How LangChain and Strands answer a call to an output tool, which they name after the user's own type.
_ACCEPTS_AN_ANSWER = re.compile(r"Returning structured response:|Successfully validated \w+ structured output")
# These take a plain answer as their only argument. The others take the fields of a structured one.
_WRAP_THEIR_ANSWER = ("final_answer", "final_output", "final_result")


@dataclass(slots=True)
class Utterance:
    """A request or an answer. `before` is the history, and `tool` is the output tool that delivered an answer."""

    text: str = ""
    node: Node | None = None
    is_cut: bool = False
    before: list[MessagePart] = field(default_factory=list)
    tool: str = ""


def request_of(node: Node) -> Utterance:
    """Returns the last user message in a span's input."""
    side = node.input
    for index in reversed(range(len(side.items))):
        if isinstance(item := side.items[index], Turn) and item.role == "user":
            is_cut = side.content.is_cut or _holds_cut_json(side, "user") or (_was_trimmed(node) and index == 0)
            return Utterance(item.text, node, is_cut, side.items[:index])
    return Utterance(_crew_tasks(node), node, side.content.is_cut or _was_trimmed(node))


def answer_of(node: Node) -> Utterance:
    """Returns the text that a span's output ends with. Text followed by a tool call only announces that call."""
    side = node.output
    is_cut = side.content.is_cut or _holds_cut_json(side, "assistant") or (_was_trimmed(node) and not node.input.items)
    last = side.items[-1] if side.items else None
    if call := _output_call(node):
        return Utterance(_delivered(call.name, tool_arguments(call.arguments)), node, is_cut, tool=call.name)
    if not isinstance(last, Turn):
        return Utterance("", node, is_cut)
    # A worker in a graph reports to its supervisor in the role of a user.
    is_report = len(side.items) == 1 and last not in node.input.items
    return Utterance(last.text if last.role == "assistant" or is_report else "", node, is_cut)


def _output_call(node: Node) -> CallPart | None:
    """Returns the call to a framework's output tool, if the span's output ends with it or with its acceptance."""
    items = node.output.items
    last = items[-1] if items else None
    if isinstance(last, CallPart):
        return last if last.name in ANSWERING_TOOLS else None
    if not isinstance(last, Result) or last.flagged:
        return None
    call = next((item for item in reversed(items) if isinstance(item, CallPart) and item.id == last.id), None)
    # LangChain's user can reword the acceptance, but its state then still holds the answer under this key.
    state = unwrap(decode(first(node.observation.attributes, node.observation.output_keys))[0])
    is_kept = isinstance(state, dict) and state.get("structured_response") is not None
    return call if is_kept or _ACCEPTS_AN_ANSWER.match(tool_result(last.value)) else None


def _was_trimmed(node: Node) -> bool:
    """The anthropic SDK drops whole parts, oldest first, and cuts the answer only once all input is gone."""
    return bool(node.observation.attributes.get("anthropic.content.truncated"))


def _holds_cut_json(side: Parsed, role: str) -> bool:
    """Events hold one message each, so a cut breaks that message and not the list."""
    for message in reversed(side.content.messages):
        if role_of(message) == role:
            content = message.get("content") if isinstance(message, dict) else None
            return isinstance(content, str) and is_at_a_limit(content) and decode(content)[1]
    return False


def _crew_tasks(node: Node) -> str:
    """CrewAI records no request, but lists a crew's tasks and repeats each in its result."""
    for key in ("crew_tasks", "output.value") if node.kind is not MODEL else ():
        data = decode(node.observation.attributes.get(key))[0]
        tasks = [task for task in (data if isinstance(data, list) else [data]) if isinstance(task, dict)]
        if described := [as_text(task.get("description")) for task in tasks if "expected_output" in task]:
            return "\n\n".join(described)
    return ""


def find_request(runs: list[Node], models: list[Node]) -> Utterance:
    """The application's own record comes first, since a prompt wraps the user's words in a template."""
    prompts = (request_of(model) for model in models)
    prompted = next((end for end in prompts if end.text or end.is_cut), Utterance())
    # An inner step that starts after the first prompt is given some model's words, not the user's.
    early = (
        run for run in runs if run.run is run or not prompted.node or run.span.start_ns <= prompted.node.span.start_ns
    )
    stated = next((end for end in map(request_of, early) if end.text), Utterance())
    if not stated.text:
        return prompted if prompted.node else _fallback_request(runs, models)
    if prompted.text and not prompted.is_cut and (stated.is_cut or _continues(stated, prompted, models)):
        return prompted
    has_no_history = all(isinstance(item, Turn) and item.role == "system" for item in stated.before)
    if prompted.node and not prompted.is_cut and has_no_history:
        texts = [item.text if isinstance(item, Turn) else None for item in prompted.before]
        is_earlier = stated.text in texts and stated.text not in prompted.text
        stated.before = prompted.before[: texts.index(stated.text)] if is_earlier else prompted.before
    return stated


def _continues(stated: Utterance, prompted: Utterance, models: list[Node]) -> bool:
    """Whether the run recorded a later turn of a conversation that this trace handled from an earlier one."""
    turns = models[-1].input.texts_by("user")
    later = turns[turns.index(prompted.text) + 1 :] if prompted.text in turns else []
    return stated.text != prompted.text and stated.text in later


def _fallback_request(runs: list[Node], models: list[Node]) -> Utterance:
    for node in (*runs, *models):
        text = _unrecognised(node.input) or "\n\n".join(node.input.texts_by("system"))
        if text or node.input.content.is_cut:
            return Utterance(text, node, node.input.content.is_cut)
    return Utterance()


def find_answer(runs: list[Node], models: list[Node], steps: list[Step]) -> Utterance:
    generated = _generated(models, steps)
    outermost = [run for run in runs if run.run is run]
    if not outermost:
        return generated
    run = max(reversed(outermost), key=lambda run: run.span.end_ns)
    stated = answer_of(run)
    if generated.text and generated.node and not generated.is_cut:
        is_later = generated.node.run is None and generated.node.span.start_ns > run.span.end_ns > 0
        if stated.is_cut or is_later or _returns(run, generated.text) or _is_chunks(run, stated.text, generated.text):
            return generated
    if stated.text:
        return stated
    if run.observation.has_failed():
        return Utterance()
    if generated.text or generated.is_cut:
        return generated
    return Utterance(_unrecognised(run.output), run, stated.is_cut)


def _returns(run: Node, text: str) -> bool:
    """A model's structured answer is shown whole, even if one of its fields is called `answer`."""
    returned = first(run.observation.attributes, run.observation.output_keys)
    return as_text(decode(returned)[0]) == as_text(decode(text)[0])


def _is_chunks(run: Node, stated: str, generated: str) -> bool:
    """Whether a run's output is only some of the model's chunks, or all of them with white space in between."""
    if stated.strip() == generated.strip():
        return False
    if "".join("".join(run.output.texts_by("assistant")).split()) == "".join(generated.split()):
        return True
    if not generated.endswith(stated):
        return False
    # An application that strips a preamble leaves whole words, after a colon or a break. A last chunk need not.
    before = generated.removesuffix(stated)
    return run.output.content.is_stream or (bool(stated) and before[-1:].isalnum() and before[-1].isascii())


def last_reply(runs: list[Node], models: list[Node]) -> Node | None:
    """Returns the last model call or, if that recorded no reply, the nearest span around it that did."""
    node = models[-1] if models else next((run for run in reversed(runs) if run.run is run), None)
    while node and not node.output.content.messages:
        node = node.parent
    return node


def _generated(models: list[Node], steps: list[Step]) -> Utterance:
    """Returns the last text that a model wrote, unless the conversation went on after it."""
    last = next((step for step in reversed(steps) if isinstance(step, ToolStep) or step.role != "prompt"), None)
    if isinstance(last, ToolStep) and _gave_the_answer(last):
        text = _delivered(last.name, last.arguments) or last.result or ""
        return Utterance(text, models[-1] if models else None, tool=last.name)
    # With no span from the framework, only the model's last call shows an output tool.
    for call in models[-1].output.items[-1:] if models else ():
        if isinstance(call, CallPart) and is_output_tool(models[-1].observation, call.name):
            has_run = isinstance(last, ToolStep) and last.position[0] >= models[-1].span.end_ns
            if not (has_run or answer_of(models[-1]).is_cut):
                return Utterance(tool_arguments(call.arguments), models[-1], tool=call.name)
    for model in reversed(models):
        end = answer_of(model)
        if model is models[-1] and (end.text or end.is_cut):
            return end
        if model.observation.has_failed():
            break
        if end.text:
            return end if isinstance(last, MessageStep) and last.text == end.text else Utterance()
    return Utterance()


def _gave_the_answer(step: ToolStep) -> bool:
    return not step.failed and (step.name in ANSWERING_TOOLS or bool(_ACCEPTS_AN_ANSWER.match(step.result or "")))


def _delivered(tool: str, arguments: str) -> str:
    data = data_in(arguments) if tool in _WRAP_THEIR_ANSWER else None
    return as_text(next(iter(data.values()))) if isinstance(data, dict) and len(data) == 1 else arguments


def _unrecognised(side: Parsed) -> str:
    data = side.content.unrecognised
    return "" if data in ({}, []) else as_text(data)
