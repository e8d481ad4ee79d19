"""The `sampling` section: when a trace is complete, and its chance of being judged."""

from datetime import date
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from judgecore.documents import Section
from judgecore.settings.fields import Share
from judgecore.tally import FAILED_TOOL, STRATUM, TIME_OF_DAY

FAILED_TOOLS = "failed_tools"
SUCCESSES = "successes"
# A new value of one of these segments is a variant, which is compared with the value that runs beside it.
VARIANT_SEGMENTS = ("version", "model")
DEPLOYMENT_SEGMENTS = ("service", "environment")
# This stands for the values of a segment that are beyond `max_segment_values`.
OTHER_VALUE = "(other)"
_SEGMENT_KEYS: dict[str, tuple[str, ...]] = {
    "service": ("service.name",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "feature": ("feature", "app.feature", "ai.telemetry.functionId", "traceloop.workflow.name", "gen_ai.agent.name"),
    "user_segment": ("user.segment", "user_segment", "user.tier", "enduser.role"),
    "version": ("gen_ai.prompt.version", "gen_ai.agent.version", "service.version"),
}


def attribute_text(value: Any) -> str:
    """Returns an attribute value as the text that rules and segments compare with."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _one_or_several(given: Any) -> list[str]:
    items = given if isinstance(given, list | tuple) else [given]
    if any(isinstance(item, float | date) for item in items):
        raise ValueError("YAML reads this as a number or a date, so that 1.10 would become 1.1; put it in quotes")
    return list(map(attribute_text, items))


SamplingName = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
Texts = Annotated[tuple[str, ...], BeforeValidator(_one_or_several)]
# Attribute name to the values, with * and ? as wildcards, of which some span must carry one.
Conditions = Annotated[dict[str, Texts], Field(min_length=1)]


class Rule(Section):
    name: SamplingName
    when: Conditions
    rate: Share
    failed_tools: Share | None = None


class Upstream(Section):
    """The share of matching traces that an upstream sampler keeps, for one that does not report it in `ot=th`."""

    rate: float = Field(gt=0, le=1)
    failed_tools: float | None = Field(None, gt=0, le=1)
    when: dict[str, Texts] = {}


class Sampling(Section):
    failed_tools: Share = 1.0
    successes: Share = 0.1
    rules: tuple[Rule, ...] = ()
    upstream: tuple[Upstream, ...] = ()
    least_claimed_rate: Share = 0.005
    salt: str = "tracejudge"
    quiet_seconds: NonNegativeFloat = 10
    root_wait_seconds: PositiveFloat = 1800
    grace_seconds: NonNegativeFloat = 60
    conversation_idle_seconds: NonNegativeFloat = 600
    segments: dict[SamplingName, Texts] = {}
    max_segment_values: PositiveInt = 50
    min_per_segment_per_day: NonNegativeInt = 0
    min_per_new_variant: NonNegativeInt = 500
    max_backlog: PositiveInt = 200_000

    @field_validator("rules")
    @classmethod
    def _distinct_names(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        taken = {FAILED_TOOLS, SUCCESSES}
        for rule in rules:
            if rule.name in taken:
                raise ValueError(f"the name {rule.name} is taken by another stratum")
            taken.add(rule.name)
        return rules

    @field_validator("segments")
    @classmethod
    def _unreserved_names(cls, segments: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if reserved := segments.keys() & {STRATUM, FAILED_TOOL}:
            raise ValueError(f"reports use the name {min(reserved)} for something else")
        return segments

    @property
    def segment_keys(self) -> dict[str, tuple[str, ...]]:
        """The attributes that give each segment its value, best first."""
        return _SEGMENT_KEYS | self.segments

    @property
    def segment_names(self) -> list[str]:
        return sorted({*self.segment_keys, "model", TIME_OF_DAY})
