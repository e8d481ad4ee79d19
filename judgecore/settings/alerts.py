"""The `alerts` and `drift` sections."""

import base64
import difflib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, SecretStr, ValidationInfo, field_validator

from judgecore.alert import AlertKind
from judgecore.documents import NamedPath, Section
from judgecore.settings.fields import Share, Url
from judgecore.settings.sampling import Texts
from judgecore.settings.sinks import HttpPeer, SinkSettings


def signing_key(secret: SecretStr) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other secret is the key as it stands."""
    text = secret.get_secret_value()
    return base64.b64decode(text[6:] + "==") if text.startswith("whsec_") else text.encode()


class _RoutedSink(SinkSettings):
    """`when` maps `kind`, `rubric` or a segment's name to values, with * and ? as wildcards, as `applies_to` does."""

    when: dict[str, Annotated[Texts, Field(min_length=1)]] = {}

    @field_validator("when")
    @classmethod
    def _known_kinds(cls, when: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        kinds = [kind for kind in get_args(AlertKind) if kind != "test"]
        for pattern in when.get("kind", ()):
            if not any(fnmatchcase(kind, pattern) for kind in kinds):
                raise ValueError(f"there is no kind of alert {pattern!r}; the kinds are {', '.join(kinds)}")
        return when

    def matches(self, values: Mapping[str, Collection[str]], keys: Iterable[str]) -> bool:
        """Returns whether, for each of these keys of `when`, one of the alert's values is wanted."""
        return all(
            any(fnmatchcase(value, pattern) for value in values.get(key, ()) for pattern in self.when[key])
            for key in keys
        )


class _HttpSink(_RoutedSink, HttpPeer):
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


class AppriseSink(_RoutedSink):
    type: Literal["apprise"]
    url: SecretStr


AlertSink = Annotated[WebhookSink | AlertmanagerSink | AppriseSink, Field(discriminator="type")]


def with_known_keys(sinks: tuple[AlertSink, ...], info: ValidationInfo) -> tuple[AlertSink, ...]:
    """Checks each `when` against the segments of the `sampling` section, which is missing if it has an error."""
    if sampling := info.data.get("sampling"):
        known = ["kind", "rubric", *sampling.segment_names]
        for sink in sinks:
            for key in sorted(sink.when.keys() - known):
                [nearest] = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)
                raise ValueError(
                    f"`when` of the sink {sink.name} has the unknown key {key!r}; the nearest known key is "
                    f"{nearest!r}. It takes {', '.join(known)}, and any name under `sampling.segments`"
                )
    return sinks


class Drift(Section):
    every_seconds: PositiveFloat = 15
    false_alerts_per_year: float = Field(1, gt=0, le=50)
    daily_variation: float = Field(0.01, gt=0, le=0.2)
    audit_disagreement: Share = 0.25
    silent_hours: int = Field(3, ge=1, le=168)
    regression_size: NonNegativeInt = Field(1000, le=1000)
    regression_sets: dict[str, NamedPath] = {}
