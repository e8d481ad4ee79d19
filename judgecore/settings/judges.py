"""The `judges` section: which models judge, and when the strong tier is asked."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt, SecretStr

from judgecore.documents import Section
from judgecore.settings.fields import Share, Url


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None


class JudgeModel(Section):
    provider: Literal["anthropic", "openai"]
    model: str
    base_url: Url | None = None
    api_key: SecretStr | None = None
    family: str | None = None
    price: Price | None = None
    context_tokens: PositiveInt = 90_000


class Escalate(Section):
    confidence_below: Share = 0.7
    bottom_share: Share = 0.1
    audit_share: Share = 0.02


class Judges(Section):
    cheap: tuple[JudgeModel, ...] = ()
    strong: tuple[JudgeModel, ...] = ()
    escalate: Escalate = Escalate()
    concurrency: PositiveInt = 64
    panel: dict[Literal["cheap", "strong"], Literal[1, 2, 3]] = {}

    @property
    def missing(self) -> str | None:
        """What must be set before anything can be judged."""
        return None if self.cheap else "No judge is set up. Set ANTHROPIC_API_KEY or OPENAI_API_KEY."
