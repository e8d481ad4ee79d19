"""Finds a well-known model in the name that a gateway or a cloud gives it."""

import re

# This matches only models with closed weights. Others may run on the user's own server, which has no list price.
_HOSTED = re.compile(r"(?<![a-z0-9])(?:claude-|gpt-\d|gemini-|grok-|(?<![-_])o\d(?![a-z0-9]))[\w.-]*")
# An open model that was trained on a hosted one's answers often carries both names.
_TUNED_ON_ANOTHER = re.compile(r"qwen|llama|gemma|distill")
_BEDROCK_VERSION = re.compile(r"-v\d+$")


def hosted_model(name: str) -> str | None:
    """Returns the maker's own name, such as `claude-haiku-5-5` for `bedrock/eu.anthropic.claude-haiku-5-5-v1:0`."""
    name = name.lower().rpartition("/")[2]
    found = None if _TUNED_ON_ANOTHER.search(name) else _HOSTED.search(name)
    return _BEDROCK_VERSION.sub("", found[0]) if found else None
