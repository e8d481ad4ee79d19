"""Finds text that an application recorded under attribute keys of its own, so that a user can be told their names."""

import re
from collections.abc import Collection
from functools import lru_cache

from judgecore.trace import Skip
from sampler.otlp.records import Attributes
from sampler.reading.content.payload import WITHHELD
from sampler.reading.spans.layout import is_known_key

MOST_UNREAD_KEYS = 8
# Keys are shown to users and stored unmasked, so one that could itself be data is passed over.
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w.-]{0,79}", re.ASCII)
_NOT_CONTENT = re.compile(
    r"^(?:http|url|db|net|network|server|client|rpc|code|thread|exception|error|otel|messaging|user_agent|process)\."
    r"|(?:^|[._])(?:id|ids|name|type|kind|model|version|url|path|tags|status|reasons?|role|mode|format|schema|tokens?"
    r"|description|definitions?|parameters|params|tools|time|timestamp|headers?|instructions)$"
    r"|metadata|usage|metrics|settings|config|\d{4}",
    re.IGNORECASE,
)
_CONTENT = re.compile(
    r"(?:input|output|prompt|completion|question|answer|query|reply|response|request|message|text|content|transcript)s?$",
    re.IGNORECASE,
)


def unread_keys(attributes: Attributes) -> list[str]:
    """Returns the unknown keys that hold several words, or any text if the key's name suggests content."""
    return [
        key
        for key, value in attributes.items()
        if isinstance(value, str)
        and (spaces := _spaces_needed(key)) is not None
        and value not in (*WITHHELD, "{}", "[]")
        and value.count(" ", 0, 300) >= spaces
    ][:MOST_UNREAD_KEYS]


@lru_cache(maxsize=4096)
def _spaces_needed(key: str) -> int | None:
    """Returns how many spaces a value needs to count as content, or None if the key never holds content."""
    if not _PLAIN_KEY.fullmatch(key) or is_known_key(key) or _NOT_CONTENT.search(key):
        return None
    return 0 if _CONTENT.search(key) else 3


def no_content_explanation(keys: Collection[str]) -> str:
    """Explains why a trace has no content. If its text is under unknown `keys`, advice on capture would mislead."""
    if not keys:
        return Skip.NO_CONTENT.explanation
    return (
        f"its spans carry text under keys that tracejudge does not know: {', '.join(keys)}. List the key of the "
        "request in `reading.input_keys`, and the key of the answer in `reading.output_keys`"
    )
