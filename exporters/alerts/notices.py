"""The base class of the alert sinks, which decodes their payloads and keeps each alert's notices in order."""

from abc import abstractmethod
from collections.abc import Sequence

from pydantic import TypeAdapter

from exporters.sink import OrderedSink
from judgecore.alert import Notice

_read_notice = TypeAdapter(Notice).validate_json


class NoticeSink(OrderedSink):
    """Notices are ordered, since a "firing" that arrived after its "resolved" would leave the alert open forever."""

    batch_size = 200

    def subject(self, payload: bytes) -> str:
        return _read_notice(payload).alert.id

    def send(self, payloads: Sequence[bytes]) -> None:
        for payload in payloads:
            self._post(_read_notice(payload))

    @abstractmethod
    def _post(self, notice: Notice) -> None: ...
