"""Defines a sink, which is a destination for the outbox's items, and the errors that a delivery can raise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from exporters.delivery.batch_limit import BatchLimit


class SinkDown(Exception):
    """Nothing can be delivered now, because the sink is unreachable or overloaded, or refuses our credentials."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class NotServed(SinkDown):
    """The sink is up, but has no such path or method."""


class AmbiguousFailure(SinkDown):
    """The fault may be the sink's or an item's, as with HTTP 500. It is an outage unless other items get through."""


class RequestUnfinished(SinkDown):
    """The sink did not finish the request, as when it timed out. A smaller request may succeed."""


class Refused(Exception):
    """The sink refused something in this batch. The outbox splits the batch to find it, and retries that later."""


class RequestTooLarge(Refused):
    """The sink may take the same items in smaller requests."""


class PartlyDropped(Exception):
    """The sink accepted the batch except for `items` unnamed items. Sending it again would duplicate the rest."""

    def __init__(self, reason: str, items: int) -> None:
        super().__init__(reason)
        self.items = items


class Sink(ABC):
    """A batch holds at most `batch_size` items and `limit.bytes` bytes, but at least one item."""

    batch_size: int
    # An item waits this long for others to join its batch, which suits a sink that limits the number of requests.
    gather_seconds: float = 0

    @cached_property
    def limit(self) -> BatchLimit:
        return BatchLimit()

    @abstractmethod
    def send(self, payloads: Sequence[bytes]) -> Mapping[int, str] | None:
        """Delivers or raises. A sink that knows which items it refused returns the reasons by position."""

    @abstractmethod
    def check(self) -> str:
        """Tests the sink for `doctor` without sending an item. Returns what was verified, or raises SinkDown."""

    def size(self, payload: bytes) -> int:
        """Returns the payload's size in bytes without any compression."""
        return len(payload)

    def split(self, payload: bytes) -> list[bytes]:
        """Returns payloads that together hold all of this one, each within the limit where that is possible."""
        return [payload]

    def cut(self, payload: bytes) -> bytes | None:
        """Returns a shortened form of a payload that cannot be split, if it has one."""
        return None


class OrderedSink(Sink):
    """A sink that receives one item at a time, oldest first."""

    @abstractmethod
    def subject(self, payload: bytes) -> str:
        """Returns what the item is about. An item never overtakes an earlier one with the same subject."""
