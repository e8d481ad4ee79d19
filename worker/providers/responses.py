"""The types that describe how a model call ended: a reply with its token usage, or a failure of some kind."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

# Reading a response body with an unexpected structure raises one of these.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
REFUSAL = "refusal: the model declined to judge this content"


class Usage(NamedTuple):
    """Token counts. `input` includes the tokens read from and written to the provider's prompt cache.

    `cache_write` includes `cache_write_1h`, the tokens that were written for an hour at a higher price.
    """

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


@dataclass(frozen=True)
class ProviderReply:
    """`usage` is None when the server reports no token counts. `error` has the same form as `Reply.error`."""

    text: str
    usage: Usage | None
    error: str | None = None


class ErrorKind(Enum):
    THROTTLED = auto()
    # A server error, a timeout or no connection means an outage, or else a prompt that crashes the server.
    UNAVAILABLE = auto()
    # The key is invalid, the credit is spent or the model is gone, so an operator has to act.
    UNAUTHORIZED = auto()
    # The server found the request invalid, because of its options, this prompt or the judge's settings.
    REJECTED = auto()
    # This prompt will never be accepted, as it is flagged or too long. The detail has the form "code: detail".
    INVALID_PROMPT = auto()


@dataclass(frozen=True)
class Failure:
    kind: ErrorKind
    detail: str
    status: int | None = None
    retry_after: float | None = None
    maybe_billed: bool = False
    timed_out: bool = False


CallOutcome = ProviderReply | Failure
