"""Finds the conversation and the user that a trace belongs to. Any span may state them, such as an HTTP request's."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from judgecore.settings.reading import ReadingSettings
from judgecore.trace import OWN_SCOPE
from sampler.otlp.records import Attributes, LogRecord, Span
from sampler.reading.content.payload import WITHHELD, as_text, encodable, first
from sampler.reading.spans.dialects import DIALECTS, GOOGLE_ADK, OTEL

# A span's statement of an id. The least one wins, so it holds in turn: whether the id is a constant, whether the key
# is a built-in one, whether the span has a parent, its start, its end counted backwards, the key's rank, the id, and
# the service. The outermost span therefore wins over a sub-agent that has an id of its own.
StatedId = tuple[bool, bool, bool, int, int, int, str, str]

_LATEST = 2**64 - 1
_LONGEST_ID = 1000
# An application chooses the id that it gives to a tracing library, whereas a framework may make one up for each run.
_BY_RANK = sorted(DIALECTS, key=lambda dialect: dialect in (OTEL, GOOGLE_ADK))
_CONVERSATION_KEYS = tuple(key for dialect in _BY_RANK for key in dialect.conversation)
_USER_KEYS = tuple(key for dialect in _BY_RANK for key in dialect.user)
_NO_ID = ("", "default", "unknown", "anonymous", "none", "null", "nil", "undefined", "unset", "n/a", "no")
_NOUNS = ("", "session", "conversation", "thread", "chat", "user")
# These are written in lower case and without separators.
_CONSTANTS = frozenset(f"{word}{noun}{end}" for word in _NO_ID for noun in _NOUNS for end in ("", "id")) | {"0" * 32}
_PREVIOUS_RESPONSE_KEYS = ("gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
_NAMES_A_PREVIOUS_RESPONSE = re.compile(r'"previous_response_id": ?"\w')


class TraceIds(NamedTuple):
    """`constant_id` is set if the only conversation id was one that strangers share, such as "default"."""

    conversation_id: str | None
    conversation_service: str
    user_id: str | None
    constant_id: str | None


def stated_ids(
    spans: Sequence[Span], logs: Sequence[LogRecord], reading: ReadingSettings
) -> tuple[StatedId | None, StatedId | None]:
    """Returns the best statement of the conversation's id, and that of the user's."""
    keys = _keys(reading.conversation_keys, reading.user_keys)
    found: list[StatedId | None] = [None, None]
    logged = [Span("", "", "log", "", _LATEST, attributes=log.attributes, scope=log.scope) for log in logs]
    for span in (*spans, *logged):
        for key in span.attributes.keys() & keys.keys():
            for kind, is_built_in, rank in keys[key]:
                place = False, is_built_in, bool(span.parent_id), span.start_ns, _LATEST - span.end_ns, rank
                # Many applications repeat the id on every span, so one that cannot win is not looked at.
                if (least := found[kind]) and least < place:
                    continue
                if span.scope == OWN_SCOPE or (value := span.attributes[key]) in WITHHELD:
                    continue
                # MLflow encodes every value as JSON.
                text = encodable(as_text(value).strip('" ')[:_LONGEST_ID])
                service = str(span.resource.get("service.name", ""))[:_LONGEST_ID]
                stated = _is_constant(text), *place[1:], text, service
                found[kind] = min(least, stated) if least else stated
    return found[0], found[1]


def best(statements: Iterable[StatedId | None]) -> StatedId | None:
    return min(filter(None, statements), default=None)


def trace_ids(conversation: StatedId | None, user: StatedId | None) -> TraceIds:
    user_id = user[-2] if user and not user[0] else None
    if conversation and not conversation[0]:
        return TraceIds(conversation[-2], conversation[-1], user_id, None)
    return TraceIds(None, "", user_id, (conversation and conversation[-2]) or None)


def continues_response(attributes: Attributes) -> bool:
    parameters = as_text(attributes.get("llm.invocation_parameters"))
    return bool(first(attributes, _PREVIOUS_RESPONSE_KEYS) or _NAMES_A_PREVIOUS_RESPONSE.search(parameters))


@lru_cache(maxsize=8)
def _keys(conversation: tuple[str, ...], user: tuple[str, ...]) -> dict[str, list[tuple[int, bool, int]]]:
    """Lists for each key which of the two ids it holds, whether it is built in, and its rank."""
    keys: dict[str, list[tuple[int, bool, int]]] = {}
    for kind, (own, built_in) in enumerate([(conversation, _CONVERSATION_KEYS), (user, _USER_KEYS)]):
        for rank, key in enumerate(own + built_in):
            keys.setdefault(key, []).append((kind, rank >= len(own), rank))
    return keys


def _is_constant(text: str) -> bool:
    return text.lower().replace("-", "").replace("_", "").replace(" ", "") in _CONSTANTS
