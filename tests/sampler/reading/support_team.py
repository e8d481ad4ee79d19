"""A scripted model that plays a team of agents, in the OpenAI and Gemini protocols.

It knows an agent by its instructions, and calls the tools that it was offered, stage by stage, before it answers.
"""

import json
import re

from tests.sampler.reading.order_desk import Handler

ANSWERS = {
    "support": "Your refund is on its way.",
    "refunds": "I refunded the order.",
    "ledger": "The order was paid.",
    "shipping": "The parcel is lost.",
}
# The calls of one stage are made in parallel. A tool is chosen by a word in its name.
STAGES = {
    "support": [["refunds", "shipping"]],
    "refunds": [["ledger"], ["issue_refund"]],
    "ledger": [["read_payment"]],
    "shipping": [["track_parcel"]],
}


def plan(request, tools):
    """The agent's next calls, as (name, arguments), or its answer. None where the model is to fail."""
    text = json.dumps(
        [request.get(key) for key in ("systemInstruction", "instructions", "messages", "contents", "input")]
    )
    agent = re.search(r"You are the (\w+) agent", text)[1]
    if agent == "shipping" and "broken" in text:
        return None
    task = "Look at the broken order" if "broken" in text else "Look at the order"
    if "transfer_to_agent" in tools and agent == "support":
        return [("transfer_to_agent", {"agent_name": "refunds"})]
    if "delegate_work_to_coworker" in tools and "call_delegate" not in text:
        return [("delegate_work_to_coworker", {"task": task, "context": "None.", "coworker": "refunds"})]
    for stage in STAGES[agent]:
        names = [name for word in stage for name in tools if word in name]
        if names and not re.search(rf"""name['"]: ['"]{names[0]}|call_{names[0]}""", text):
            return [(name, dict.fromkeys(tools[name], task)) for name in names]
    return [("final_answer", {"answer": ANSWERS[agent]})] if "final_answer" in tools else ANSWERS[agent]


def offered(request):
    """Each tool's required parameters."""
    listed = [one for tool in request.get("tools", []) for one in tool.get("functionDeclarations", [tool])]
    tools = [tool.get("function", tool) for tool in listed]
    schemas = {tool["name"]: next((tool[key] for key in tool if key.startswith("parameters")), {}) for tool in tools}
    return {name: schema.get("required", []) for name, schema in schemas.items()}


def gemini_reply(planned):
    parts = [{"text": planned}]
    if isinstance(planned, list):
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in planned]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


def completion(planned, streamed):
    message = {"role": "assistant", "content": planned}
    if is_calling := isinstance(planned, list):
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in planned]
        calls = [
            {"index": index, "id": f"call_{function['name']}", "type": "function", "function": function}
            for index, function in enumerate(functions)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    choice = {"index": 0, "delta" if streamed else "message": message}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": 1,
        "model": "desk-1",
        "choices": [choice | {"finish_reason": "tool_calls" if is_calling else "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


class TeamHandler(Handler):
    def generate(self, path, request):
        planned = plan(request, offered(request))
        if planned is None:
            self.reply(400, "application/json", json.dumps({"error": {"message": "the shipping model is retired"}}))
        elif "contents" in request:
            self.reply(200, "application/json", json.dumps(gemini_reply(planned)))
        elif request.get("stream"):
            self.reply(200, "text/event-stream", f"data: {json.dumps(completion(planned, True))}\n\ndata: [DONE]\n\n")
        else:
            self.reply(200, "application/json", json.dumps(completion(planned, False)))


def outline(transcript):
    """A line for each step: its agent, and the tool that it called or the role that it spoke in."""
    return [f"{'  ' * step.depth}{step.agent}: {getattr(step, 'name', None) or step.role}" for step in transcript.steps]
