"""The `judges` section: which models judge, and when the strong tier is asked."""

import os
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    TypeAdapter,
    model_validator,
)

from judgecore.documents import Section
from judgecore.errors import how_to_install
from judgecore.settings.clouds import CLOUDS, NAME_PATTERNS, Cloud, api_address, aws_profile_region, is_installed
from judgecore.settings.fields import Share, Url, origin
from judgecore.settings.sinks import Certificate, Headers

Provider = Literal["anthropic", "openai", "bedrock", "vertex", "azure", "foundry"]
LONGEST_CALL_SECONDS = 600
_WORKSPACE_ID = r"^[A-Za-z0-9_-]+$"

_DEFAULT_MODELS: dict[str, dict[Provider, str]] = {
    "cheap": {"openai": "gpt-6-luna", "anthropic": "claude-haiku-5-5"},
    "strong": {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol"},
}


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None


class JudgeModel(Section):
    provider: Provider
    model: str = Field(min_length=1)
    base_url: Url | None = None
    api_key: SecretStr | None = None
    workspace_id: str | None = Field(None, pattern=_WORKSPACE_ID)
    region: str | None = Field(None, pattern=NAME_PATTERNS["region"])
    project: str | None = Field(None, pattern=NAME_PATTERNS["project"])
    deployment: str | None = Field(None, min_length=1)
    headers: Headers = {}
    certificate: Certificate | None = None
    family: str | None = None
    price: Price | None = None
    context_tokens: PositiveInt = 90_000
    max_output_tokens: PositiveInt = 4096
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    timeout_seconds: float = Field(120, gt=0, le=LONGEST_CALL_SECONDS)
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _explain_other_names(cls, given: Any) -> Any:
        """The providers' own docs use these names, and the nearest known key or value is no help with them."""
        if isinstance(given, dict):
            if given.get("provider") in ("litellm", "gemini", "vllm", "ollama"):
                raise ValueError(f"for {given['provider']}, write `provider: openai` and its address as `base_url`")
            if given.keys() & {"endpoint", "azure_endpoint", "url", "api_base"}:
                raise ValueError("write the address as `base_url`")
            if "api_version" in given:
                raise ValueError("leave out `api_version`, since Azure's v1 API takes none")
        return given

    @model_validator(mode="after")
    def _suits_the_provider(self) -> Self:
        taken = self.cloud.variables if self.cloud else ("api_key", "workspace_id")
        for setting in ("api_key", "workspace_id", "region", "project", "deployment"):
            if getattr(self, setting) and setting not in taken:
                raise ValueError(f"the provider {self.provider} takes no `{setting}`")
        if self.cloud and ":application-inference-profile/" in self.model:
            raise ValueError("put the profile's ARN in `deployment`, and the model that it serves in `model`")
        return self

    def __hash__(self) -> int:
        """Pydantic's own hash would fail on `headers`, which is a dict."""
        return hash((self.provider, self.model))

    @property
    def cloud(self) -> Cloud | None:
        return CLOUDS.get(self.provider)

    def cloud_setting(self, setting: str) -> str:
        """Returns a setting of a judge on a cloud, from the file or else the environment. It is empty if unset."""
        given: SecretStr | str | None = getattr(self, setting)
        text = given.get_secret_value().strip() if isinstance(given, SecretStr) else given
        text = text or CLOUDS[self.provider].from_environment(setting)
        return text or (aws_profile_region() if (self.provider, setting) == ("bedrock", "region") else "")

    @property
    def api(self) -> str:
        """Whose API the calls follow: `anthropic` or `openai`."""
        if not self.cloud:
            return self.provider
        return "anthropic" if "claude" in self.model.lower() else "openai"

    @property
    def requested_model(self) -> str:
        """The name that a request carries. Vertex wants the publisher's name before that of any model but Claude."""
        if self.provider == "vertex" and self.api == "openai" and "/" not in self.model:
            return f"google/{self.model}"
        return self.deployment or self.model

    @property
    def name(self) -> str:
        """The judge's name for messages and logs. It leaves out the parts of the address that can be secret."""
        if self.cloud:
            place = origin(self.base_url) if self.base_url else self.cloud_setting("region")
            return f"{self.model} on {self.cloud.title}" + (f" ({place})" if place else "")
        return f"{self.model} at {origin(self.base_url)}" if self.base_url else self.model

    @property
    def address(self) -> str | None:
        """The base URL from the settings or the environment, or None for the provider's own API."""
        if self.cloud:
            return api_address(self.provider, self.api, *map(self.cloud_setting, ("base_url", "region", "project")))
        if self.base_url:
            return self.base_url.get_secret_value()
        return os.environ.get(f"{self.provider.upper()}_BASE_URL") or None

    @property
    def is_direct(self) -> bool:
        """Whether calls go to the provider's own API, with no gateway or other server in its place."""
        parts = urlsplit(self.address or f"https://api.{self.provider}.com")
        return parts.scheme == "https" and f".{parts.hostname}".endswith(f".api.{self.provider}.com")

    @property
    def is_elsewhere(self) -> bool:
        """Whether the file sends this judge's calls to a server that is not Anthropic's or OpenAI's own."""
        return bool(self.base_url or self.cloud) and not self.is_direct

    @property
    def key(self) -> str:
        """The API key, or an empty string. Anthropic's or OpenAI's key in the environment is never sent elsewhere."""
        if self.cloud:
            return self.cloud_setting("api_key")
        if self.api_key:
            return self.api_key.get_secret_value().strip()
        return "" if self.is_elsewhere else _environment_key(self.provider)

    @property
    def workspace(self) -> str:
        """The Anthropic workspace, which a key that covers several must name. Empty when there is none."""
        if self.workspace_id or self.is_elsewhere or self.provider != "anthropic":
            return self.workspace_id or ""
        return os.environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()

    @property
    def missing(self) -> str | None:
        """A message that says what must be set before this judge can be called, or None."""
        if self.cloud and (missing := self._missing_for(self.cloud)):
            return missing
        if self.address and not _is_usable(self.address):
            where = self._origin_of("base_url")
            return f"The judge {self.name} needs {where} as http(s)://HOST[:PORT][/PATH], with no user or password."
        place = self._origin_of("api_key")
        if not (self.key.isascii() and self.key.isprintable()):
            return f"The judge {self.name} has a key with a character that no key holds. Copy it into {place} again."
        if self.workspace and not re.match(_WORKSPACE_ID, self.workspace):
            return "ANTHROPIC_WORKSPACE_ID must hold a workspace's id, such as wrkspc_01AbC, and nothing else."
        if self.key or self.is_elsewhere or (self.address and not self.base_url):
            return None
        return f"The judge {self.name} has no key. Set {place}."

    def _missing_for(self, cloud: Cloud) -> str | None:
        for setting in cloud.required:
            if not re.match(NAME_PATTERNS.get(setting, "https?://"), self.cloud_setting(setting), re.I):
                return f"The judge {self.name} needs a valid `{setting}`. Set that, or {cloud.variables[setting][0]}."
        if self.key or is_installed(cloud.module):
            return None
        return f"The judge {self.name} needs the extra tracejudge[{cloud.extra}]. {how_to_install(cloud.extra)}"

    def _origin_of(self, setting: str) -> str:
        """Names the place that a setting is read from, for a message."""
        if getattr(self, setting):
            return f"its `{setting}`"
        return (
            " or ".join(self.cloud.variables.get(setting, ())) if self.cloud else f"{self.provider}_{setting}".upper()
        )


def _is_usable(address: str) -> bool:
    """An address may not hold credentials, since the API key already takes the Authorization header."""
    try:
        TypeAdapter(Url).validate_python(address)
    except ValueError:
        return False
    return urlsplit(address).username is None


def _environment_key(provider: Provider) -> str:
    return os.environ.get(f"{provider.upper()}_API_KEY", "").strip()


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given or ()


Models = Annotated[tuple[JudgeModel, ...], BeforeValidator(_listed)]
# For each provider, the settings that a default model takes over from a judge that the user named.
_Accounts = dict[Provider, dict[str, Any]]
_ACCOUNT_SETTINGS = ("api_key", "workspace_id", "headers", "certificate")


class Escalate(Section):
    """Where `audit_share` is set, it is one probability for every verdict, and takes the place of `review_share`."""

    confidence_below: Share = 0.7
    review_share: Share = 0.05
    bottom_share: Share = 0.0
    audit_share: Share | None = None

    @model_validator(mode="after")
    def _has_one_random_share(self) -> Self:
        if self.audit_share is not None and self.review_share != Escalate.model_fields["review_share"].default:
            raise ValueError("`audit_share` takes the place of `review_share`, so set only one of them")
        return self


class Judges(Section):
    """`strong` may be empty, and then nothing is escalated. `concurrency` is for each process."""

    cheap: Models = ()
    strong: Models = ()
    held_out: Models = ()
    escalate: Escalate = Escalate()
    concurrency: PositiveInt = 256
    panel: dict[Literal["cheap", "strong"], Literal[1, 2, 3]] = {}

    @model_validator(mode="after")
    def _fill_in_default_tiers(self) -> Self:
        """If one tier is named, the other defaults to the same providers, so that no other one gets traces."""
        accounts: _Accounts
        if named := self.cheap + self.strong:
            accounts = {
                judge.provider: {setting: getattr(judge, setting) for setting in _ACCOUNT_SETTINGS}
                for judge in named
                if not judge.base_url
            }
        else:
            accounts = {provider: {} for provider in _DEFAULT_MODELS["cheap"] if _environment_key(provider)}
        for tier in _DEFAULT_MODELS.keys() - self.model_fields_set:
            object.__setattr__(self, tier, _default_models(tier, accounts))
        return self

    @property
    def models(self) -> tuple[JudgeModel, ...]:
        return self.cheap + self.strong + self.held_out

    @property
    def missing(self) -> str | None:
        """A message that says what must be set before anything can be judged, or None."""
        if self.strong and not self.cheap:
            return "No cheap judge is set up. Name one under `judges.cheap`; to use a single model, name it only there."
        if not self.cheap:
            return "No judge is set up. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a model under `judges.cheap`."
        return next((judge.missing for judge in self.cheap + self.strong if judge.missing), None)


def default_judges(judges: Judges) -> Judges:
    """Returns the settings with the models that are the defaults when both providers' keys are set."""
    accounts: _Accounts = {provider: {} for provider in _DEFAULT_MODELS["cheap"]}
    return judges.changed(**{tier: _default_models(tier, accounts) for tier in _DEFAULT_MODELS})


def _default_models(tier: str, accounts: _Accounts) -> tuple[JudgeModel, ...]:
    return tuple(
        JudgeModel(provider=provider, model=model, effort="low", **accounts[provider])
        for provider, model in _DEFAULT_MODELS[tier].items()
        if provider in accounts
    )
