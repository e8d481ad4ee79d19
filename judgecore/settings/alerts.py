"""The `alerts` and `drift` sections."""

import base64
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, SecretStr, field_validator

from judgecore.documents import NamedPath, Section
from judgecore.settings.fields import Share, Url
from judgecore.settings.sinks import HttpPeer, SinkSettings


def signing_key(secret: SecretStr) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other secret is the key as it stands."""
    text = secret.get_secret_value()
    return base64.b64decode(text[6:] + "==") if text.startswith("whsec_") else text.encode()


class _HttpSink(HttpPeer):
    url: Url


class WebhookSink(_HttpSink):
    type: Literal["webhook"]
    secret: SecretStr | None = None

    @field_validator("secret")
    @classmethod
    def _usable_key(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None and not signing_key(secret):
            raise ValueError("is empty; give a secret, or leave the key out to send unsigned")
        return secret


class AlertmanagerSink(_HttpSink):
    type: Literal["alertmanager"]
    labels: dict[str, str] = {}


class AppriseSink(SinkSettings):
    type: Literal["apprise"]
    url: SecretStr


AlertSink = Annotated[WebhookSink | AlertmanagerSink | AppriseSink, Field(discriminator="type")]


class Drift(Section):
    every_seconds: PositiveFloat = 15
    false_alerts_per_year: float = Field(1, gt=0, le=50)
    daily_variation: float = Field(0.01, gt=0, le=0.2)
    audit_disagreement: Share = 0.25
    silent_hours: int = Field(3, ge=1, le=168)
    regression_size: NonNegativeInt = Field(1000, le=1000)
    regression_sets: dict[str, NamedPath] = {}
