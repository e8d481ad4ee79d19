"""Decides whether a tool call failed, for both the pre-scan and the full reading."""

import re
from collections.abc import Iterator
from typing import Any

from judgecore.settings.reading import ReadingSettings
from sampler.reading.content.envelopes import result_layers
from sampler.reading.content.messages import CallPart, MessagePart, Result, Turn
from sampler.reading.content.payload import as_text, first
from sampler.reading.spans.observation import Observation
from sampler.reading.spans.pauses import is_handoff, is_pause

_SOURCES = (
    "tool|api|http|mcp|sql|runtime|internal|server|unexpected|unknown|validation|execution|connection|network|request"
    "|database|syntax|fatal|search|input|client|authentication|timeout"
)
_OPENINGS = (
    # "Error: ...", "API error (429)", "[ERROR] ...", "Error 404", but not "Error: none" or "Error 404 means ...".
    rf"(?:(?:{_SOURCES})[ _]){{0,3}}(?:error|exception|failed|failure|fatal)(?:\.?\s*$|\.\s|\s+-\s|\s*[(\[—]"
    r"|\s*[:!\]>*](?![\s*]*(?:none|null|false|no errors?|0)\.?\s*(?:$|[,\n]))|\n(?!\n|[=-])"
    r"| (?:code:? )?-?\d{3,5}\b(?! (?:is|means|indicates|occurs)\b))",
    r"error (?:while|when|during|occurred|from|(?:in|on|at|with) \S+(?: \S+){0,3}:)",
    # "Error fetching the page", but not an article on "Error handling in Go".
    r"error (?!handling (?!\w+:)|(?:report|logg|track|monitor|correct|cod|budget)ing\b)\w+ing\b",
    r"(?-i:(?:\w{1,40}\.){0,6}[A-Z]\w{0,60}(?:Error|Exception))(?::|\(|\s*$)",
    r"traceback \(most recent|tool_use_error>|\d+ validation errors?(?::| for\b)",
    r"an? (?:\w+ )?(?:error|exception) (?:has )?occurred|(?:(?:i|we) encountered an|encountered(?: an)?) error",
    r"there was an (?:\w+ )?error|something went wrong|(?:timeout|timed out) after \d",
    r"exception (?:in|while|during|raised|occurred)\b|tool \S+ (?:raised|threw|not found|does not exist)\b",
    r"(?:failed|unable) to \w|could not (?:connect|fetch|open|read|parse|load|retrieve|execute|process)\b",
    r"(?:(?:the )?function|tool|tool call|tool execution|execution|request|command|operation|query|search|api call)"
    r" (?:['\"`]\S+ )?(?:failed|timed out)\b",
    r"(?:(?:file )?not found|permission denied|access denied|unauthorized|forbidden|connection refused"
    r"|rate limit exceeded|service unavailable|unknown tool(?: name)?|invalid (?:arguments?|input))\s*(?:[:.!]|$)",
    r"(?:http )?[45]\d\d:? (?:(?:client|server) error|not found|bad (?:request|gateway)|unauthorized|forbidden"
    r"|internal server|service unavailable|too many requests)",
)
_REPORTS_AN_ERROR = re.compile(rf"[\s\[(<*\"'❌⚠️🚫]{{0,8}}+(?=\w)(?:{'|'.join(_OPENINGS)})", re.IGNORECASE)
# Pydantic AI closes every failed call's message with this.
_ASKS_FOR_A_RETRY = "Fix the errors and try again."
_NO_ERROR = ("none", "null", "false", "no", "ok", "0", "")
_REPORT_KEYS = {"status", "message", "reason", "detail", "details", "code", "errors"}
# What middleware writes when it turns an exception into a result.
_EXCEPTION_KEYS = {"error_type", "error_details", "error_code", "errorType", "errorMessage", "exception", "traceback"}
_REPORT_KEYS |= _EXCEPTION_KEYS | {"tool", "tool_name", "retry_count", "retryable", "stackTrace"}
# An HTTP error as a tool passes it on, also in the form of RFC 9457. A bare `code` may be anything.
_HTTP_STATUS_KEYS = ("status", "status_code", "statusCode", "http_status")
_HTTP_ERROR_KEYS = {*_HTTP_STATUS_KEYS, *_REPORT_KEYS, "body", "headers", "type", "title", "instance"}
# Every key that can show a failure. Most results have none, and this is asked of each at ingest.
_FAILURE_KEYS = {"error", "Error", "error_message", "errors", "status", "type", "response_type"}
_FAILURE_KEYS |= {"isError", "is_error", "success", "successful", "ok", "err", *_EXCEPTION_KEYS, *_HTTP_STATUS_KEYS}
# This is how LangChain, Pydantic AI and ADK tell a model that a person refused a call or has yet to approve it.
_APPROVAL_NOTICE = re.compile(
    r"User rejected the tool call|The tool call was denied|This tool call (?:is rej|requires c)"
)


def tool_span_failed(observation: Observation, layers: list[Any], reading: ReadingSettings) -> bool:
    """`layers` is the `result_layers` of the span's result."""
    if not (observation.has_failed() or _reports_failure(layers, reading)):
        return False
    return not (is_pause(observation) or is_handoff(observation) or _is_approval_notice(layers[0]))


def result_failed(result: Result, reading: ReadingSettings) -> bool:
    failed = result.flagged or _reports_failure(result_layers(result.value), reading)
    return failed and not _is_approval_notice(result.value)


def _is_approval_notice(result: Any) -> bool:
    return bool(_APPROVAL_NOTICE.search(as_text(result), 0, 100))


def failed_results(newest_first: Iterator[MessagePart], reading: ReadingSettings) -> list[tuple[Result, bool]]:
    """Returns the failed results of the current turn, each with its call's name and whether it is surely of this turn.

    What precedes the user's last message is history. The exception is a result that no assistant has yet replied to:
    applications slip their own user messages in after results, so it may be either.
    """
    failures: list[tuple[Result, bool]] = []
    unnamed: dict[str, Result] = {}
    is_sure, replied = True, False
    for item in newest_first:
        if isinstance(item, Result):
            if (is_sure or not replied) and result_failed(item, reading):
                failures.append((item, is_sure))
                if not item.name:
                    unnamed[item.id] = item
        elif isinstance(item, Turn) and item.role != "assistant":
            is_sure = is_sure and item.role != "user"
        else:
            replied = True
            if isinstance(item, CallPart) and item.id in unnamed:
                unnamed.pop(item.id).name = item.name
        if replied and not is_sure and not unnamed:
            break
    return failures


def _reports_failure(layers: list[Any], reading: ReadingSettings) -> bool:
    if layers[0] is None:
        return False
    for layer in layers:
        if isinstance(layer, str):
            if _REPORTS_AN_ERROR.match(layer, 0, 300) or layer.endswith(_ASKS_FOR_A_RETRY):
                return True
        elif (isinstance(layer, dict) and _has_error_field(layer)) or _lists_only_an_error(layer):
            return True
        if reading.failure_patterns and any(pattern.search(as_text(layer)) for pattern in reading.failure_patterns):
            return True
    return False


def _lists_only_an_error(result: Any) -> bool:
    """A tool that returns a list reports its failure as the only item."""
    item = result[0] if isinstance(result, list) and len(result) == 1 else None
    return isinstance(item, dict) and item.keys() == {"error"} and _has_error_field(item)


def _has_error_field(result: dict[str, Any]) -> bool:
    if _FAILURE_KEYS.isdisjoint(result):
        return False
    if result.get("isError") is True or result.get("is_error") is True:
        return True
    if result.get("success") is False or result.get("successful") is False or result.get("ok") is False:
        return True
    # A number under `error` is a measurement, such as the error of an estimate.
    error = result.get("error") or result.get("Error") or result.get("error_message") or result.get("err")
    if error is True or (error and isinstance(error, str | dict | list) and as_text(error).lower() not in _NO_ERROR):
        return True
    status = result.get("status")
    status = status.lower() if isinstance(status, str) else None
    kind = as_text(result.get("type"))
    # Anthropic's server tools fail with a type such as `web_search_tool_result_error`.
    if status == "error" or kind in ("error", "error-text", "error-json") or kind.endswith("_result_error"):
        return True
    if as_text(result.get("response_type")).startswith("ERROR_HANDLED"):  # ADK's retry plugin
        return True
    # Next to other data, these fields describe what was looked up, such as a payment that failed.
    code = first(result, _HTTP_STATUS_KEYS)
    if type(code) is int and 400 <= code < 600 and len(result) > 1 and result.keys() <= _HTTP_ERROR_KEYS:
        return True
    has_errors = isinstance(result.get("errors"), list) and result["errors"]
    raised = (result[key] for key in _EXCEPTION_KEYS.intersection(result))
    if (
        status in ("failed", "failure", "timeout")
        or has_errors
        or any(as_text(v).lower() not in _NO_ERROR for v in raised)
    ):
        return all(key in _REPORT_KEYS for key, value in result.items() if value is not None)
    return False
