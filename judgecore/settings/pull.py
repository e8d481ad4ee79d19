"""The `pull` section: backends to read traces from."""

from typing import Literal

from judgecore.documents import Section
from judgecore.settings.fields import Url


class PullSource(Section):
    type: Literal["jaeger", "tempo", "phoenix", "langfuse"]
    url: Url
