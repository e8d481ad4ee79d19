"""Rewrites the records of tools that a provider runs itself as ordinary `tool_use` and `tool_result` blocks."""

import re
from typing import Any

from sampler.reading.content.payload import as_text, decode, first

ContentBlock = dict[str, Any]

# Items of OpenAI's Responses API that hold a call together with its result.
_WITH_RESULT = {"mcp_call", "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
# Its items whose result is a second item with the same `call_id`.
_CALLS = {f"{name}_call" for name in ("computer", "shell", "local_shell", "apply_patch", "clock", "tool_search")}
_CALLS |= {"video_metadata_call", "video_read_call", "program", "mcp_approval_request"}
_OUTPUTS = {f"{kind}_output" for kind in _CALLS} | {"tool_search_output"}
_ARGUMENTS = ("arguments", "action", "actions", "queries", "code", "operation", "revised_prompt")
_VALUES = ("output", "outputs", "results", "result", "tools")
_NOT_RETURNED = "[the tool ran, and the provider does not return what it gave the model]"
_GEMINI_KEYS = {
    **dict.fromkeys(("executable_code", "executableCode"), "code"),
    **dict.fromkeys(("code_execution_result", "codeExecutionResult"), "outcome"),
    **dict.fromkeys(("tool_call", "toolCall"), "call"),
    **dict.fromkeys(("tool_response", "toolResponse"), "response"),
}
# This is searched for in every reply at ingest. Each sign is matched from an underscore in it, since a pattern that
# starts with one fixed character is many times quicker.
_SIGNS = re.compile(
    r"_(?:tool_result|call_response|call_output|list_tools|approval_request|search_queries|RETRIEVAL_STATUS"
    r"|OK|FAILED|DEADLINE_EXCEEDED|call\b(?:(?<=mcp_call)|(?<=server_tool_call)|(?<=search_call)|(?<=interpreter_call)|(?<=generation_call))"
    r"|(?:execution_result|response(?<=tool_response)|chunks(?<=grounding_chunks))(?!\": ?null))"
)


def may_hold_hosted_tools(text: str) -> bool:
    """Searches a reply's text for signs of hosted tools, which is many times cheaper than decoding it."""
    return _SIGNS.search(text) is not None


def is_hosted(kind: str) -> bool:
    return kind in _WITH_RESULT or kind in _CALLS or kind in _OUTPUTS or kind.endswith("_tool_result")


def hosted_blocks(part: ContentBlock) -> list[ContentBlock] | None:
    """Returns None for a message part that is not about a hosted tool."""
    kind = as_text(part.get("type"))
    if kind in _WITH_RESULT:
        return _call_with_result(kind, part)
    if kind in _CALLS:
        return [_use(first(part, ("call_id", "id")), _name(kind, part), first(part, _ARGUMENTS))]
    if kind in _OUTPUTS:
        value = first(part, _VALUES)
        return [_result(first(part, ("call_id", "id")), value, part.get("status") == "failed" or _crashed(value))]
    if kind.endswith("_tool_result"):
        return [_server_result(part)]
    # OpenTelemetry's instrumentations wrap the provider's item, and take `_call` off its type.
    if kind == "server_tool_call" and isinstance(item := part.get(kind), dict) and item.keys() & {"status", "tools"}:
        inner = as_text(item.get("type"))
        inner = f"{inner}_call" if f"{inner}_call" in _WITH_RESULT else inner
        return hosted_blocks({"id": part.get("id"), "name": part.get("name"), **item, "type": inner})
    if kind == "tool_call_response" and isinstance(ran := part.get("response"), dict) and "return_code" in ran:
        is_anthropics = as_text(ran.get("type")).endswith("code_execution_result")
        return [_result(part.get("id"), ran, _crashed(ran))] if is_anthropics else None
    if kind == "mcp_list_tools":
        # Listing a server's tools is no step of the work, unless the server could not be reached.
        return _call_with_result(kind, part) if part.get("error") else []
    if not kind or kind in _GEMINI_KEYS:
        for key, held in part.items():
            if held and key in _GEMINI_KEYS:
                # LangChain flattens Gemini's two parts about code.
                fields = held if isinstance(held, dict) else {"code": held, "output": held, **part}
                return [_gemini_block(_GEMINI_KEYS[key], fields)]
    return None


def grounding_in(candidate: ContentBlock) -> list[ContentBlock]:
    """Gemini reports its searches and the pages that it fetched beside its message. They come as one more message."""
    blocks = []
    if isinstance(grounding := first(candidate, ("grounding_metadata", "groundingMetadata")), dict):
        queries = first(grounding, ("web_search_queries", "webSearchQueries", "retrieval_queries", "retrievalQueries"))
        sources = first(grounding, ("grounding_chunks", "groundingChunks"))
        if queries or sources:
            blocks += [_use("search", "search", queries), _result("search", sources or _NOT_RETURNED)]
    fetched = first(candidate, ("url_context_metadata", "urlContextMetadata"))
    pages = first(fetched, ("url_metadata", "urlMetadata")) if isinstance(fetched, dict) else None
    for page in pages if isinstance(pages, list) else ():
        if isinstance(page, dict):
            url = as_text(first(page, ("retrieved_url", "retrievedUrl")))
            status = as_text(first(page, ("url_retrieval_status", "urlRetrievalStatus")))
            failed = status.endswith(("ERROR", "PAYWALL", "UNSAFE"))
            blocks += [_use(url, "url_context", url), _result(url, status if failed else _NOT_RETURNED, failed)]
    return [{"role": "assistant", "content": blocks}] if blocks else []


def _call_with_result(kind: str, item: ContentBlock) -> list[ContentBlock]:
    call_id, error, value = item.get("id") or kind, item.get("error"), first(item, _VALUES)
    call = _use(call_id, _name(kind, item), first(item, _ARGUMENTS))
    if error or item.get("status") == "failed":
        return [call, _result(call_id, error or value or "The provider reports that it failed.", True)]
    if kind == "image_generation_call":
        return [call, _result(call_id, "[image]"), {"type": "image"}]
    return [call, _result(call_id, _NOT_RETURNED if value is None else value)]


def _server_result(block: ContentBlock) -> ContentBlock:
    """Reads the result of one of Anthropic's server tools, in Anthropic's form or LangChain's."""
    # OpenInference keeps the whole block as JSON in the place of its text.
    if isinstance(whole := decode(block.get("text"))[0], dict):
        block = whole
    value = first(block, ("content", "output"))
    if isinstance(value, list):
        # Only the provider can read a search result's encrypted text.
        value = [_without(page, "encrypted_content") for page in value]
    failed = block.get("is_error") or block.get("status") == "error" or _crashed(value)
    return _result(first(block, ("tool_use_id", "tool_call_id")), _NOT_RETURNED if value is None else value, failed)


def _gemini_block(what: str, fields: ContentBlock) -> ContentBlock:
    if what == "code":
        return _use(fields.get("id") or "code", "code_execution", fields.get("code"))
    if what == "outcome":
        outcome = fields.get("outcome")
        # The numbers are the same two outcomes, as protobuf writes them.
        failed = outcome in (2, 3) or as_text(outcome).endswith(("FAILED", "DEADLINE_EXCEEDED"))
        return _result(fields.get("id") or "code", fields.get("output") or (as_text(outcome) if failed else ""), failed)
    name = as_text(first(fields, ("tool_name", "toolName", "tool_type", "toolType"))).lower()
    call_id = fields.get("id") or name
    return _use(call_id, name, fields.get("args")) if what == "call" else _result(call_id, fields.get("response"))


def _crashed(value: Any) -> bool:
    """Whether code timed out or failed with error output. An exit code is not enough: grep gives 1 for no match."""
    for run in value if isinstance(value, list) else [value]:
        if isinstance(run, dict):
            outcome = run["outcome"] if isinstance(run.get("outcome"), dict) else run
            if outcome.get("type") == "timeout" or (first(outcome, ("return_code", "exit_code")) and run.get("stderr")):
                return True
    return False


def _name(kind: str, item: ContentBlock) -> str:
    return as_text(item.get("name")) or kind.removesuffix("_call")


def _without(value: Any, key: str) -> Any:
    return {name: held for name, held in value.items() if name != key} if isinstance(value, dict) else value


def _use(call_id: Any, name: str, arguments: Any) -> ContentBlock:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _result(call_id: Any, value: Any, failed: Any = False) -> ContentBlock:
    return {"type": "tool_result", "tool_use_id": call_id, "content": value, "is_error": failed}
