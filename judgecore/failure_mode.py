"""The record of a failure mode: a recurring reason for which verdicts fail under one rubric."""

from dataclasses import dataclass
from typing import Literal

ModeState = Literal["open", "ignored", "resolved", "merged"]
# This is the mode id of a failure that was sorted and fits no mode.
OTHER_MODE = 0
FAILURES_FOR_FIRST_MODES = 20
LONGEST_NAME = 80
LONGEST_DEFINITION = 300


@dataclass(frozen=True)
class FailureMode:
    """A model wrote the name and the definition, unless a person has renamed the mode, so both are untrusted text.

    An id is unique across rubrics and is never used again. `initial` modes were named when the rubric had no others.
    `changed_at` is when the mode entered its present state. Modes in every state still take new failures, and those
    of a merged mode go to `merged_into`.
    """

    id: int
    rubric: str
    name: str
    definition: str
    created_at: float
    initial: bool
    state: ModeState
    changed_at: float
    merged_into: int | None

    @property
    def resolved_at(self) -> float | None:
        return self.changed_at if self.state == "resolved" else None
