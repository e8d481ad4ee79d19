"""Sends one batch, and finds out whether a failure is caused by single items or by an outage of the sink."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from exporters.sink import (
    AmbiguousFailure,
    OrderedSink,
    PartlyDropped,
    Refused,
    RequestTooLarge,
    RequestUnfinished,
    Sink,
    SinkDown,
)
from judgecore.logs import ThrottledLog
from judgecore.store.queues.outbox import QueuedDelivery

log = logging.getLogger(__name__)
_drops, _truncations, _errors = ThrottledLog(log), ThrottledLog(log), ThrottledLog(log)

# This many items of a failed batch are tried alone before the sink counts as down.
_PROBES = 3
# During an outage that is shorter than this, an ordered queue keeps all of its items in order.
_OVERTAKE_AFTER_SECONDS = 60
# No request starts after this time, so that the last one ends before the lease on the items does.
_SENDING_SECONDS = 10


class Attempt:
    """`send` raises SinkDown if the caller should back off. The attributes record each item's result either way."""

    def __init__(self, sink: Sink, items: Sequence[QueuedDelivery]) -> None:
        self.taken: set[int] = set()
        self.refusals: dict[QueuedDelivery, Refused | AmbiguousFailure] = {}
        self.replacements: dict[QueuedDelivery, list[bytes]] = {}
        self.dropped = 0
        self._started = time.monotonic()
        self._sink = sink
        self._items = items

    @property
    def unsent(self) -> list[QueuedDelivery]:
        settled = self.taken | {item.id for item in (*self.refusals, *self.replacements)}
        return [item for item in self._items if item.id not in settled]

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def send(self) -> None:
        if isinstance(self._sink, OrderedSink):
            self._send_in_order(self._sink)
            return
        if len(self._items) == 1 and self._split(self._items[0]):
            return
        try:
            self._send(self._items)
        except AmbiguousFailure:
            if len(self._items) == 1 or not self._takes_any():
                raise
            if self.unsent:
                self._send(self.unsent)
        if len(self.taken) == len(self._items):
            self._sink.limit.adjust(self._size(self._items), self._seconds)

    def _size(self, items: Sequence[QueuedDelivery]) -> int:
        return sum(self._sink.size(item.payload) for item in items)

    def _split(self, item: QueuedDelivery) -> bool:
        """Replaces an oversized item by its parts in the outbox, so that one part's failure never resends another."""
        if self._size([item]) > self._sink.limit.bytes and len(parts := self._sink.split(item.payload)) > 1:
            self.replacements[item] = parts
        return item in self.replacements

    def _truncate(self, item: QueuedDelivery, error: RequestTooLarge) -> bool:
        if shorter := self._sink.cut(item.payload):
            _truncations.warning(f"Cutting the largest values of a span or log record, because {error}.")
            self.replacements[item] = [shorter]
        return item in self.replacements

    def _takes_any(self) -> bool:
        """Returns whether the sink accepts any item. Items are picked at random, since bad ones tend to be adjacent."""
        for item in random.sample(self.unsent, min(_PROBES, len(self.unsent))):
            with suppress(AmbiguousFailure):
                self._send([item])
            if self.taken:
                return True
        return False

    def _send_in_order(self, sink: OrderedSink) -> None:
        blocked_subjects: set[str] = set()
        failures: dict[QueuedDelivery, AmbiguousFailure] = {}
        for item in self._items:
            if (subject := sink.subject(item.payload)) in blocked_subjects or self._seconds > _SENDING_SECONDS:
                continue
            try:
                self._send([item])
            except AmbiguousFailure as failure:
                failures[item] = failure
                if time.time() - item.created_at < _OVERTAKE_AFTER_SECONDS:
                    break
            if item.id not in self.taken:
                blocked_subjects.add(subject)
            else:
                # The sink works, so the items that failed earlier were themselves at fault.
                self.refusals |= failures
        # Undelivered items stay due so that they block their subject. Only the caller's backoff delays their retry.
        for error in (failures | self.refusals).values():
            raise SinkDown(str(error))

    def _send(self, items: Sequence[QueuedDelivery]) -> None:
        if self.taken and self._seconds > _SENDING_SECONDS:
            return
        try:
            refusals: Mapping[int, Refused | AmbiguousFailure] = self._offer(items)
        except (Refused, AmbiguousFailure) as error:
            if isinstance(error, AmbiguousFailure) and (not self.taken or isinstance(self._sink, OrderedSink)):
                raise
            if len(items) > 1:
                self._send(items[: len(items) // 2])
                self._send(items[len(items) // 2 :])
                return
            if isinstance(error, RequestTooLarge) and (self._split(items[0]) or self._truncate(items[0], error)):
                return
            refusals = {0: error}
        self.refusals |= {items[position]: error for position, error in refusals.items()}
        self.taken |= {item.id for position, item in enumerate(items) if position not in refusals}

    def _offer(self, items: Sequence[QueuedDelivery]) -> dict[int, Refused]:
        try:
            reasons = self._sink.send([item.payload for item in items]) or {}
        except PartlyDropped as error:
            _drops.warning(str(error))
            self.dropped += min(error.items, len(items))
            return {}
        except (RequestTooLarge, RequestUnfinished):
            self._sink.limit.shrink(self._size(items))
            raise
        except (Refused, AmbiguousFailure):
            raise
        except SinkDown as error:
            # A sink that sends Retry-After limits the number of requests, and smaller batches would need more of them.
            if not error.retry_after:
                self._sink.limit.restart()
            raise
        except Exception:
            _errors.warning("Sending failed.", with_traceback=True)
            raise AmbiguousFailure("sending failed; the log says why") from None
        return {position: Refused(reason) for position, reason in reasons.items()}
