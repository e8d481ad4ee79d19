"""What the alert sinks share: their payloads, and the order in which those go."""

from abc import abstractmethod
from collections.abc import Sequence

from pydantic import TypeAdapter

from exporters.sink import OrderedSink
from judgecore.alert import Notice

_read_notice = TypeAdapter(Notice).validate_json


class NoticeSink(OrderedSink):
    """A start that came after its alert's end would leave the alert firing for good."""

    batch_size = 200

    def subject(self, payload: bytes) -> str:
        return _read_notice(payload).alert.id

    def send(self, payloads: Sequence[bytes]) -> None:
        for payload in payloads:
            self._post(_read_notice(payload))

    @abstractmethod
    def _post(self, notice: Notice) -> None: ...
