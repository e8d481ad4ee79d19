"""Keeps trace text from passing for one of the prompt's tags, or for a chat template's control token."""

import re

_OUR_TAG = r"[\W_]{0,8}trace\W{0,3}[:\uff1a]"
# Self-hosted servers read their chat template's control tokens even inside a message.
_ANGLE = re.compile(rf"<(?={_OUR_TAG}|[|\uff5c]|\w{{1,20}}\|>|/?s>|(?:start|end)_of_turn>|/?SYS>>)", re.IGNORECASE)
_WIDE_ANGLE = re.compile(rf"[\uff1c\ufe64\u2039\u2329\u3008\u27e8](?={_OUR_TAG})", re.IGNORECASE)
_BRACKET = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_RESULTS|TOOL_CALLS|AVAILABLE_TOOLS)\])")


def defused(text: str) -> str:
    if "<" in text:
        text = _ANGLE.sub("&lt;", text)
    if "[" in text:
        text = _BRACKET.sub("&#91;", text)
    return text if text.isascii() else _WIDE_ANGLE.sub("&lt;", text)
