"""How a call can end, and which of those an error response means."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

# What reading a body of some other shape raises.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
REFUSAL = "refusal: the model declined to judge this content"


class Usage(NamedTuple):
    """Tokens. `input` includes those read from and written to the provider's prompt cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class ProviderReply:
    """`usage` is None when the server does not count. `error` is as in Reply."""

    text: str
    usage: Usage | None
    error: str | None = None


class ErrorKind(Enum):
    THROTTLED = auto()
    # A server error, a timeout or no connection: an outage, or else a prompt that breaks the server.
    UNAVAILABLE = auto()
    # The key, the credit or the model. Somebody has to act.
    UNAUTHORIZED = auto()
    # The request was found invalid: its style, this prompt, or else the judge's settings.
    REJECTED = auto()
    # This prompt will never be taken. The detail is "code: detail".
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
