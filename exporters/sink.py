"""The one interface between the outbox and whatever it delivers to."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable


class SinkDown(Exception):
    """Nothing can be delivered just now: the sink is away, overloaded, or refuses our credentials."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class NotServed(SinkDown):
    """The sink is up, but has no such path or method."""


class Failed(SinkDown):
    """The fault may be the sink's or an item's, as with HTTP 500. It is an outage unless other items get through."""


class Refused(Exception):
    """The sink refused something in this batch. The outbox splits the batch to find it, and retries that later."""


class Dropped(Exception):
    """The sink took the batch but for `items` that it did not name. Sending it again would double the rest."""

    def __init__(self, reason: str, items: int) -> None:
        super().__init__(reason)
        self.items = items


class Sink(Protocol):
    batch_size: int

    def send(self, payloads: Sequence[bytes]) -> Mapping[int, str] | None:
        """Delivers or raises. A sink that knows which items it refused returns the reasons by position."""

    def check(self) -> str:
        """Proves for `doctor` what can be proved without sending an item, and says what; else raises SinkDown."""


@runtime_checkable
class OrderedSink(Sink, Protocol):
    """Is sent one item at a time, oldest first."""

    def subject(self, payload: bytes) -> str:
        """An item never overtakes an earlier one on the same subject."""
