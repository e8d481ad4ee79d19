"""The `pull` section: backends to read traces from."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from judgecore.settings.fields import Url
from judgecore.settings.sampling import Texts
from judgecore.settings.sinks import HeaderValue, HttpPeer
from judgecore.times import HOUR, read_time

_ONLY_FOR = {
    "services": ("jaeger",),
    "query": ("tempo",),
    "projects": ("phoenix",),
    "public_key": ("langfuse",),
    "secret_key": ("langfuse",),
    "api_key": ("jaeger", "tempo", "phoenix"),
}


def _age_or_date(given: Any) -> str:
    """YAML has already turned an unquoted date into an object."""
    read_time(str(given), now=0)
    return str(given)


class PullSource(HttpPeer):
    """The cursor is kept under `name`, so it follows the source when its address is corrected."""

    type: Literal["jaeger", "tempo", "phoenix", "langfuse"]
    url: Url
    since: Annotated[str, BeforeValidator(_age_or_date)] = "1h"
    interval_seconds: PositiveFloat = 10
    lookback_seconds: PositiveInt = HOUR
    page_size: int | None = Field(None, ge=1, le=1000)
    api_key: HeaderValue | None = None
    public_key: HeaderValue | None = None
    secret_key: HeaderValue | None = None
    services: Texts = ()
    projects: Texts = ()
    query: str = "{}"

    @property
    def limit(self) -> int:
        """Jaeger's pages hold whole traces, and the others' only spans or ids."""
        return self.page_size or (100 if self.type == "jaeger" else 500)

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for key in self.model_fields_set.intersection(_ONLY_FOR):
            if self.type not in _ONLY_FOR[key]:
                raise ValueError(f"`{key}` is for {' or '.join(_ONLY_FOR[key])}, and has no effect on {self.type}")
        if bool(self.public_key) != bool(self.secret_key):
            raise ValueError("give both `public_key` and `secret_key`")
        return self
