"""Replies in the four providers' formats, whole and streamed. The name of the model chooses what happens."""

import json

QUESTION = "When does the pool open"
ANSWER = "It opens at nine on Sundays."
PIECES = ("It op", "ens at", " ni", "ne on Sund", "ays.")
ARGUMENTS = ('{"po', 'ol": "Harb', 'our"}')
FOUND = "Sundays 9 to 5"
TROUBLE = "the timetable is offline"


def chat(model):
    message = {"role": "assistant", "content": ANSWER}
    if model == "audio":
        audio = {"id": "a1", "data": "AAAA", "expires_at": 1, "transcript": ANSWER}
        message = {"role": "assistant", "content": None, "audio": audio}
    elif model in ("call", "Hours"):
        function = {"name": "hours" if model == "call" else model, "arguments": "".join(ARGUMENTS)}
        message |= {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 9, "completion_tokens": 7, "total_tokens": 16}
    return {"id": "r1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


def chat_stream(model):
    whole = chat(model)
    deltas = [{"content": piece} for piece in PIECES]
    if model == "call":
        calls = [{"id": "c1", "type": "function", "function": {"name": "hours", "arguments": ""}}]
        calls += [{"function": {"arguments": piece}} for piece in ARGUMENTS]
        deltas = [{"tool_calls": [{"index": 0, **call}]} for call in calls]
    choices = [{"index": 0, "delta": delta} for delta in [{"role": "assistant", "content": ""}, *deltas]]
    choices.append({"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]})
    chunk = whole | {"object": "chat.completion.chunk"}
    return [*(chunk | {"choices": [choice], "usage": None} for choice in choices), chunk | {"choices": []}]


MCP = {"type": "mcp_call", "server_label": "town", "name": "hours", "arguments": "".join(ARGUMENTS)}
WEB = {"type": "web_search_call", "action": {"type": "search", "query": "Harbour"}}
CODE = {"type": "code_interpreter_call", "code": "hours('Harbour')", "container_id": "k1"}
RESPONSES_TOOLS = {
    "mcp": MCP | {"output": FOUND},
    "mcp-failed": MCP | {"status": "failed", "error": {"type": "http_error", "code": 503, "message": TROUBLE}},
    "web": WEB,
    "web-failed": WEB | {"status": "failed"},
    "files": {"type": "file_search_call", "queries": ["Harbour"], "results": [{"file_id": "f1", "text": FOUND}]},
    "code": CODE | {"outputs": [{"type": "logs", "logs": FOUND}]},
    "code-failed": CODE | {"status": "failed", "outputs": None},
}


def responses(model):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    output = [{"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [text]}]
    if model in RESPONSES_TOOLS:
        output.insert(0, {"id": "t1", "status": "completed"} | RESPONSES_TOOLS[model])
    if model.startswith("mcp"):
        output.insert(0, {"type": "mcp_list_tools", "id": "l1", "server_label": "town", "tools": []})
    if model == "call":
        call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "hours"}
        output = [call | {"arguments": "".join(ARGUMENTS)}]
    if model == "image":
        output = [{"type": "image_generation_call", "id": "i1", "status": "completed", "result": "AAAA"}]
    usage = {"input_tokens": 9, "output_tokens": 7, "total_tokens": 16}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    fields = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "status": "completed"}
    return fields | {"output": output, "usage": usage, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}


def responses_stream(model):
    whole = responses(model)
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            at |= {"content_index": 0, "logprobs": []}
            events.append(("output_item.added", at | {"item": item | {"content": []}}))
            events.append(("content_part.added", at | {"part": item["content"][0] | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": piece}) for piece in PIECES]
            events.append(("output_text.done", at | {"text": ANSWER}))
        elif item["type"] == "function_call":
            events.append(("output_item.added", at | {"item": item | {"arguments": ""}}))
            events += [("function_call_arguments.delta", at | {"delta": piece}) for piece in ARGUMENTS]
        events.append(("output_item.done", at | {"item": item}))
    events.append(("completed", {"response": whole}))
    return [{"type": f"response.{kind}", "sequence_number": n, **fields} for n, (kind, fields) in enumerate(events)]


PAGE = {"type": "web_search_result", "url": "https://example.com", "title": FOUND, "encrypted_content": "E1"}
RAN = {"type": "bash_code_execution_result", "stdout": FOUND, "stderr": "", "return_code": 0, "content": []}
ANTHROPIC_TOOLS = {
    "web": ("web_search", {"content": [PAGE]}),
    "web-failed": ("web_search", {"content": {"type": "web_search_tool_result_error", "error_code": "unavailable"}}),
    "fetch-failed": ("web_fetch", {"content": {"type": "web_fetch_tool_result_error", "error_code": "unavailable"}}),
    "code": ("bash_code_execution", {"content": RAN}),
    "code-failed": ("bash_code_execution", {"content": RAN | {"stdout": "", "stderr": TROUBLE, "return_code": 1}}),
    "mcp": ("mcp", {"is_error": False, "content": [{"type": "text", "text": FOUND}]}),
    "mcp-failed": ("mcp", {"is_error": True, "content": [{"type": "text", "text": TROUBLE}]}),
}


def anthropic(model):
    content = [{"type": "text", "text": ANSWER}]
    call = {"type": "tool_use", "id": "c1", "name": "hours", "input": json.loads("".join(ARGUMENTS))}
    if model in ANTHROPIC_TOOLS:
        name, result = ANTHROPIC_TOOLS[model]
        is_mcp = name == "mcp"
        call |= {"type": "mcp_tool_use", "server_name": "town"} if is_mcp else {"type": "server_tool_use", "name": name}
        result = {"type": f"{name}_tool_result", "tool_use_id": "c1", **result}
        content = [{"type": "text", "text": "Let me look."}, call, result, *content]
    fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    fields |= {"content": content, "usage": {"input_tokens": 9, "output_tokens": 7}}
    return fields | ({"content": [call], "stop_reason": "tool_use"} if model == "call" else {})


def anthropic_stream(model):
    whole = anthropic(model)
    events = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(whole["content"]):
        deltas = []
        if block.get("text") == ANSWER:
            block, deltas = block | {"text": ""}, [{"type": "text_delta", "text": piece} for piece in PIECES]
        elif "input" in block:
            block, deltas = block | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in ARGUMENTS]
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    closing = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 7}}
    return [*events, closing, {"type": "message_stop"}]


GEMINI_TOOLS = {
    "code": {"outcome": "OUTCOME_OK", "output": FOUND},
    "code-failed": {"outcome": "OUTCOME_FAILED", "output": TROUBLE},
}


def gemini(model, parts=None, finish="STOP"):
    if parts is None:
        parts = [{"text": ANSWER}]
        if model in GEMINI_TOOLS:
            code = {"language": "PYTHON", "code": "hours('Harbour')"}
            parts[:0] = [{"executableCode": code}, {"codeExecutionResult": GEMINI_TOOLS[model]}]
        elif model in ("call", "set_model_response"):
            name = "hours" if model == "call" else model
            parts = [{"functionCall": {"name": name, "args": json.loads("".join(ARGUMENTS))}}]
        elif model == "image":
            parts = [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": finish} if finish else {})
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 7}}


def gemini_stream(model):
    if model != "plain":
        return [gemini(model)]
    return [gemini(model, [{"text": piece}], "STOP" if piece is PIECES[-1] else None) for piece in PIECES]


def server_sent(chunks):
    return "".join(
        (f"event: {chunk['type']}\n" if "type" in chunk else "") + f"data: {json.dumps(chunk)}\n\n" for chunk in chunks
    )


def reply_to(path, request):
    """The content type and the body. None for a path that no provider serves."""
    model, is_streamed = request.get("model"), request.get("stream")
    if path.startswith(("/v1/models/", "/v1beta/models/")):
        model, _, method = path.rpartition("/")[2].partition(":")
        whole, streamed, is_streamed = gemini, gemini_stream, method == "streamGenerateContent"
    elif path in _ROUTES:
        whole, streamed = _ROUTES[path]
    else:
        return None
    if not is_streamed:
        return "application/json", json.dumps(whole(model))
    return "text/event-stream", server_sent(streamed(model)) + ("data: [DONE]\n\n" if whole is chat else "")


_ROUTES = {
    "/v1/chat/completions": (chat, chat_stream),
    "/v1/responses": (responses, responses_stream),
    "/v1/messages": (anthropic, anthropic_stream),
}
