"""The `alerts` and `drift` sections."""

from typing import Literal

from judgecore.documents import Section
from judgecore.settings.fields import Url
from judgecore.settings.sinks import SinkSettings


class WebhookSink(SinkSettings):
    type: Literal["webhook"]
    url: Url


AlertSink = WebhookSink


class Drift(Section):
    every_seconds: float = 3600
