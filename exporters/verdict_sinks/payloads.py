"""Reads verdicts back from the outbox."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from judgecore.verdict import Verdict

_VERDICT = TypeAdapter(Verdict)


def read_verdicts(payloads: Sequence[bytes]) -> list[Verdict]:
    return [_VERDICT.validate_json(_without_nul(payload)) for payload in payloads]


def _without_nul(payload: bytes) -> bytes:
    """A backend on PostgreSQL cannot store NUL, and its failure would look like an outage and stop the queue.

    Escaped backslashes are spelled another way first, so that they are not taken for the start of an escape.
    """
    return payload.replace(rb"\\", rb"\u005c").replace(rb"\u0000", rb"\ufffd")
