"""An end user's thumbs-up or thumbs-down."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

THUMBS_DOWN = "thumbs_down"
Thumb = Literal["up", "down"]


class Feedback(NamedTuple):
    """Is about one trace or about a whole conversation, so one of the two ids is empty.

    `ever_down` stays true after the user changes their mind, since a sampling probability never falls.
    `in_time` is set once a thumbs-down has been part of a sampling decision about its trace.
    """

    trace_id: str
    conversation_id: str
    value: Thumb
    comment: str | None = None
    user_id: str | None = None
    received_at: float = 0
    ever_down: bool = False
    in_time: bool = False

    @property
    def is_unused_thumbs_down(self) -> bool:
        return self.ever_down and not self.in_time

    def contradicts(self, passed: bool | None) -> bool:
        return passed == (self.value == "down")

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        return {
            "trace_id": self.trace_id or None,
            "conversation_id": self.conversation_id or None,
            "value": self.value,
            "comment": self.comment,
            "received_at": datetime.fromtimestamp(self.received_at, UTC).isoformat(),
        }
