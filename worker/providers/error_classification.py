"""Reads an HTTP error as a rate limit (429), an outage, a bad key, spent credit, or a refused or overlong prompt."""

import re
from collections.abc import Iterable
from typing import Any

import orjson

from judgecore.prompt import FLAGGED
from judgecore.times import HOUR
from worker.providers.responses import PARSE_ERRORS, ErrorKind, Failure

_LONGEST_RETRY_AFTER = HOUR
_SHORT_SECRET = 8
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|spend_limit_(reached|exceeded)|credit_balance_exhausted")
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|prompt is too long|maximum (model length|number of tokens)|string_above_max"
    r"|max_model_len|input is too long",
    re.I,
)
# Azure's `content_filter_error` means that its filter is down, and says nothing about the prompt.
_FLAGGED = re.compile(
    r"content_filter(?!_error)|content filtering policy|content_?policy|invalid_prompt"
    r"|(cyber|bio)_policy|misalignment_policy|identifier_blocked",
    re.I,
)
_SCHEMA = re.compile(r"json_schema|response_format|grammar", re.I)


def read_error(status: int, body: Any, secrets: Iterable[str], retry_after: float | None = None) -> Failure:
    """Compatible servers share no error codes, so the whole body is searched as text.

    A 400 may quote the trace, so its text never pauses a judge. A control call (see `endpoint.py`) decides that.
    """
    text = (body if isinstance(body, bytes) else orjson.dumps(body)).decode(errors="replace")
    answer = f"answered {status}: {without_secrets(_message(text), secrets) or 'no reason given'}"
    if status == 402 or (status == 429 and _OUT_OF_CREDIT.search(text)):
        kind, detail = ErrorKind.UNAUTHORIZED, f"is out of credit; add some, or raise the provider's limit. It {answer}"
    elif status == 401:
        kind, detail = ErrorKind.UNAUTHORIZED, f"refuses the key; set a valid one and restart. It {answer}"
    elif status in (404, 405, 410):
        kind, detail = ErrorKind.UNAUTHORIZED, f"is retired or not there; check `model` and `base_url`. It {answer}"
    elif 300 <= status < 400:
        kind, detail = ErrorKind.UNAUTHORIZED, f"redirects its calls; set `base_url` to the final address. It {answer}"
    # A gateway may pass a flagged prompt's error on under a status of its own.
    elif _FLAGGED.search(text):
        kind, detail = ErrorKind.INVALID_PROMPT, f"{FLAGGED}. It {answer}"
    elif status == 413 or (status in (400, 422) and _TOO_LONG.search(text)) or "Request too large for" in text:
        kind, detail = ErrorKind.INVALID_PROMPT, f"overflow: the provider {answer}"
    elif status in (429, 529) or retry_after is not None:
        kind, detail = ErrorKind.THROTTLED, answer
    elif status == 400 and "anthropic-workspace-id" in text:
        advice = "Set ANTHROPIC_WORKSPACE_ID or the judge's `workspace_id`, and restart."
        kind, detail = ErrorKind.REJECTED, f"{answer} {advice}"
    # A 403 may be about the key, or come from a firewall that blocks the text of one trace.
    # Some servers answer 500 to a schema that they cannot compile. A 503 that names the schema is only an outage.
    elif status in (400, 403, 422) or (status in (500, 501) and _SCHEMA.search(text)):
        kind, detail = ErrorKind.REJECTED, answer
    else:
        kind, detail = ErrorKind.UNAVAILABLE, answer
    # A gateway that times out has often forwarded the call already, so it may be billed.
    return Failure(kind, detail, status, retry_after and min(retry_after, _LONGEST_RETRY_AFTER), status in (504, 524))


def _message(text: str) -> str:
    """Google puts its error in a list, and AWS gives a message with no `error` around it."""
    try:
        body = orjson.loads(text)
        body = body[0] if isinstance(body, list) else body
        return str(body.get("error", body)["message"])
    except PARSE_ERRORS:
        return text


def without_secrets(message: str, secrets: Iterable[str]) -> str:
    """Returns one short line. Some servers quote the key that they refuse, whole or with its middle starred out."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A header's value may be as short as "1", which must not be cut out of other words and numbers.
        pattern = re.escape(secret) if len(secret) >= _SHORT_SECRET else rf"(?<!\w){re.escape(secret)}(?!\w)"
        message = re.sub(pattern, "[key]", message)
    return " ".join("[key]" if "***" in word else word for word in message[:2000].split())[:300]
