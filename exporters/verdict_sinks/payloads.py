"""Reads verdicts back from the outbox."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from judgecore.verdict import Verdict

_VERDICT = TypeAdapter(Verdict)


def read_verdicts(payloads: Sequence[bytes]) -> list[Verdict]:
    return [_VERDICT.validate_json(payload) for payload in payloads]
