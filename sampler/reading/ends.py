"""The two ends of a trace: what was asked, with what came before it, and what was answered."""

from dataclasses import dataclass, field

from sampler.reading.dialects import Kind
from sampler.reading.envelopes import ANSWER_KEYS, plain_text, tool_arguments
from sampler.reading.messages import Call, Item, Turn
from sampler.reading.payload import as_text, data_in, decode, first
from sampler.reading.steps import Step, Used
from sampler.reading.tree import Node, Side

# Agents that must always call a tool deliver their answer through one of these.
_ANSWERING_TOOLS = ("final_answer", "final_output", "final_result")


@dataclass(slots=True)
class End:
    text: str = ""
    node: Node | None = None
    is_cut: bool = False
    before: list[Item] = field(default_factory=list)


def request_of(node: Node) -> End:
    """The last thing that the user said in a span's input."""
    side = node.input
    for index in reversed(range(len(side.items))):
        if isinstance(item := side.items[index], Turn) and item.role == "user":
            return End(item.text, node, side.content.is_cut, side.items[:index])
    return End(node=node, is_cut=side.content.is_cut)


def answer_of(node: Node) -> End:
    """The words that a span's output ends with. Words followed by a tool call only announce it."""
    side = node.output
    if node.observation.attributes.get("pydantic_ai.all_messages") and not side.items:
        side = node.input
    last = side.items[-1] if side.items else None
    if isinstance(last, Call) and last.name in _ANSWERING_TOOLS:
        return End(_delivered(tool_arguments(last.arguments)), node, side.content.is_cut)
    text = last.text if isinstance(last, Turn) and last.role == "assistant" else ""
    return End(text, node, side.content.is_cut)


def find_request(runs: list[Node], models: list[Node]) -> End:
    """The application's own record comes first, since a prompt wraps the user's words in a template."""
    prompts = (request_of(model) for model in models)
    prompted = next((end for end in prompts if end.text or end.is_cut), End())
    stated = next((end for end in map(request_of, runs) if end.text), End())
    if not stated.text:
        return prompted if prompted.node else _last_resort(runs, models)
    if prompted.text and not prompted.is_cut and (stated.is_cut or _continues(stated, prompted, models)):
        return prompted
    if prompted.node and not prompted.is_cut and not any(_is_dialogue(item) for item in stated.before):
        texts = [item.text if isinstance(item, Turn) else None for item in prompted.before]
        is_earlier = stated.text in texts and stated.text not in prompted.text
        stated.before = prompted.before[: texts.index(stated.text)] if is_earlier else prompted.before
    return stated


def _continues(stated: End, prompted: End, models: list[Node]) -> bool:
    """Whether the run recorded a later turn of a conversation that this trace handled from an earlier one."""
    turns = models[-1].input.said("user")
    if stated.text == prompted.text or prompted.text not in turns:
        return False
    return stated.text in turns[turns.index(prompted.text) + 1 :]


def _is_dialogue(item: Item) -> bool:
    return not (isinstance(item, Turn) and item.role == "system")


def _last_resort(runs: list[Node], models: list[Node]) -> End:
    for run in runs:
        # CrewAI records the task only in its result.
        for value in map(run.observation.attributes.get, ("output.value", "crew_tasks")):
            task = decode(value)[0]
            task = task[0] if isinstance(task, list) and task else task
            if isinstance(task, dict) and "expected_output" in task and (text := task.get("description")):
                return End(as_text(text), run)
    for node in (*runs, *models):
        text = _unrecognised(node.input) or "\n\n".join(node.input.said("system"))
        if text or node.input.content.is_cut:
            return End(text, node, node.input.content.is_cut)
    return End()


def find_answer(runs: list[Node], models: list[Node], steps: list[Step]) -> End:
    generated = _generated(models, steps)
    outermost = [run for run in runs if run.run is run]
    if not outermost:
        return generated
    run = max(reversed(outermost), key=lambda run: run.span.end_ns)
    stated = answer_of(run)
    if generated.text and generated.node and not generated.is_cut:
        is_later = generated.node.run is None and generated.node.span.start_ns > run.span.end_ns > 0
        # A structured answer is shown whole, though one of its fields be called "answer".
        is_fuller = plain_text(decode(generated.text)[0], ANSWER_KEYS) == stated.text and generated.text.startswith("{")
        if stated.is_cut or is_later or (is_fuller and _recorded_whole(run, generated.text)):
            return generated
    if stated.text:
        return stated
    if run.observation.error():
        return End()
    if generated.text or generated.is_cut:
        return generated
    return End(_unrecognised(run.output), run, stated.is_cut)


def _recorded_whole(run: Node, text: str) -> bool:
    return bool(decode(first(run.observation.attributes, run.observation.output_keys))[0] == decode(text)[0])


def _generated(models: list[Node], steps: list[Step]) -> End:
    """The last words of a model, unless the conversation went on after them."""
    last = steps[-1] if steps else None
    if isinstance(last, Used) and last.name in _ANSWERING_TOOLS and not last.failed:
        return End(_delivered(last.arguments) or last.result or "", models[-1] if models else None)
    for model in reversed(models):
        end = answer_of(model)
        if end.text or end.is_cut:
            has_moved_on = last is not None and last.place[0] > max(model.span.end_ns, model.span.start_ns)
            return End() if has_moved_on and (isinstance(last, Used) or last.role == "user") else end
        if model.kind is Kind.MODEL and model.observation.error():
            break
    return End()


def _delivered(arguments: str) -> str:
    data = data_in(arguments)
    return as_text(next(iter(data.values()))) if isinstance(data, dict) and len(data) == 1 else arguments


def _unrecognised(side: Side) -> str:
    data = side.content.unrecognised
    return "" if data in ({}, []) else as_text(data)
