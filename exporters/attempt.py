"""One try at a batch: tells the items that a sink will not take from a sink that takes nothing."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from exporters.sink import Dropped, Failed, OrderedSink, Refused, Sink, SinkDown
from judgecore.logs import Occasionally
from judgecore.store.outbox import Queued

log = logging.getLogger(__name__)
_drops, _errors = Occasionally(log), Occasionally(log)

# So many items of a failed batch are tried alone before the sink counts as down.
_PROBES = 3
# Through a shorter outage, an ordered queue keeps its whole order.
_OVERTAKE_AFTER_SECONDS = 60
# Leaves the last request time to end within the lease.
_IN_ORDER_SECONDS = 10


class Attempt:
    """`send` raises SinkDown if the sink is to be left alone for a while. What came of each item is kept either way."""

    def __init__(self, sink: Sink, items: Sequence[Queued]) -> None:
        self.taken: set[int] = set()
        self.refusals: dict[Queued, Refused | Failed] = {}
        self.dropped = 0
        self._sink = sink
        self._items = items

    @property
    def unsent(self) -> list[Queued]:
        return [item for item in self._items if item.id not in self.taken and item not in self.refusals]

    def send(self) -> None:
        if isinstance(self._sink, OrderedSink):
            self._send_in_order(self._sink)
            return
        try:
            self._send(self._items)
        except Failed:
            if len(self._items) == 1 or not self._takes_any():
                raise
            if self.unsent:
                self._send(self.unsent)

    def _takes_any(self) -> bool:
        """Tries items at random, since those that fail tend to stand together."""
        for item in random.sample(self.unsent, min(_PROBES, len(self.unsent))):
            with suppress(Failed):
                self._send([item])
            if self.taken:
                return True
        return False

    def _send_in_order(self, sink: OrderedSink) -> None:
        deadline = time.monotonic() + _IN_ORDER_SECONDS
        held: set[str] = set()
        failures: dict[Queued, Failed] = {}
        for item in self._items:
            if (subject := sink.subject(item.payload)) in held or time.monotonic() > deadline:
                continue
            try:
                self._send([item])
            except Failed as failure:
                failures[item] = failure
                if time.time() - item.created_at < _OVERTAKE_AFTER_SECONDS:
                    break
            if item.id not in self.taken:
                held.add(subject)
            else:
                # The sink works, so what failed before was at fault.
                self.refusals |= failures
        # What was not taken stays due, to hold its subject, so only the caller's back-off paces it.
        for error in (failures | self.refusals).values():
            raise SinkDown(str(error))

    def _send(self, items: Sequence[Queued]) -> None:
        try:
            refusals: Mapping[int, Refused | Failed] = self._offer(items)
        except (Refused, Failed) as error:
            if isinstance(error, Failed) and (not self.taken or isinstance(self._sink, OrderedSink)):
                raise
            if len(items) > 1:
                self._send(items[: len(items) // 2])
                self._send(items[len(items) // 2 :])
                return
            refusals = {0: error}
        self.refusals |= {items[position]: error for position, error in refusals.items()}
        self.taken |= {item.id for position, item in enumerate(items) if position not in refusals}

    def _offer(self, items: Sequence[Queued]) -> dict[int, Refused]:
        try:
            reasons = self._sink.send([item.payload for item in items]) or {}
        except Dropped as error:
            _drops.warning(str(error))
            self.dropped += min(error.items, len(items))
            return {}
        except (Refused, SinkDown):
            raise
        except Exception:
            _errors.warning("Sending failed.", with_traceback=True)
            raise Failed("sending failed; the log says why") from None
        return {position: Refused(reason) for position, reason in reasons.items()}
