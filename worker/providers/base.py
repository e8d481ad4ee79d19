"""The base classes of the provider APIs: sending a request, timeouts, and fallback to simpler request options."""

import asyncio
import os
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.request import getproxies

import aiohttp
import httpx2
import orjson

from judgecore.prompt import Prompt
from judgecore.retry import backoff_seconds, retry_after_seconds
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from worker.providers.error_classification import read_error
from worker.providers.plain_http import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, HttpReply, PlainHttp
from worker.providers.prompt_cache import PromptCachePolicy, TextBlock
from worker.providers.responses import PARSE_ERRORS, CallOutcome, ErrorKind, Failure, ProviderReply, Usage

Json = dict[str, Any]
# These only describe this machine to the provider, and every header costs processor time in every call.
_PLATFORM_HEADERS = [f"X-Stainless-{name}" for name in ("Lang", "OS", "Arch", "Runtime", "Runtime-Version", "Async")]


class RequestOptions(NamedTuple):
    """The optional parts of a request. Not every server takes all of them."""

    structured: bool
    cache_marks: bool = False
    # This sends OpenAI's `store: false` and `safety_identifier`.
    private: bool = False
    temperature: bool = False
    limit_field: str = "max_tokens"


class _Fallback(NamedTuple):
    options: RequestOptions
    until: float
    times: int


class RemoteBatch(NamedTuple):
    id: str
    size: int
    # This is the name that we gave the batch, if the API stores one.
    label: str | None = None


class ProviderBase(ABC):
    """Sends prompts to one judge through its provider's SDK."""

    default_url: str
    path: str
    # These are the combinations of options to try, the fullest first.
    option_sets: Sequence[RequestOptions]
    # The SDKs let some of their transport's errors through.
    errors: tuple[type[Exception], ...] = (TimeoutError, aiohttp.ClientError, httpx2.HTTPError)
    client: Any
    has_batches = False

    def __init__(self, judge: JudgeModel) -> None:
        self.judge = judge
        self.cache_policy = PromptCachePolicy(judge)
        # These are sent with each call through the SDK, for a credential that changes.
        self.call_headers: dict[str, str] = {}
        certificate = judge.certificate
        self._tls = ssl.create_default_context(cafile=certificate) if certificate else httpx2.create_ssl_context()
        # On a redirect to another host, the HTTP libraries drop Authorization but no other header with a secret.
        self._follows_redirects = not (judge.headers or judge.cloud)
        # The key is the rubric's system prompt, since a server may accept one rubric's schema and not another's.
        self._fallbacks: dict[str, _Fallback] = {}

    def client_options(self, http_client: type[httpx2.AsyncClient], omit: object) -> Json:
        """`omit` is the SDK's value for a header that must not be sent."""
        # The SDKs insist on some key, and would take the environment's if given none.
        key = self.judge.key or "none"
        return {
            "api_key": key,
            # The SDKs would take an empty environment variable, which a compose file passes, as the address.
            "base_url": self.judge.address or self.default_url,
            "default_headers": self._headers(key, omit),
            "max_retries": 0,
            "timeout": httpx2.Timeout(self.judge.timeout_seconds, connect=CONNECT_SECONDS, pool=None),
            "http_client": http_client(
                limits=httpx2.Limits(max_connections=0, keepalive_expiry=KEEP_ALIVE_SECONDS),
                verify=self._tls,
                follow_redirects=self._follows_redirects,
                event_hooks={"request": [self._withhold_headers_from_other_hosts] if self.judge.headers else []},
            ),
        }

    async def _withhold_headers_from_other_hosts(self, request: httpx2.Request) -> None:
        """Anthropic's SDK fetches a batch's results from whichever address the server names."""
        own = self.client.base_url
        if (request.url.scheme, request.url.netloc) != (own.scheme, own.netloc):
            for name in self.judge.headers:
                request.headers.pop(name, None)

    @property
    def secrets(self) -> list[str]:
        """What no message may quote. A server may quote a header's value without its scheme, such as Bearer."""
        values = [value.get_secret_value() for value in self.judge.headers.values()]
        return [self.judge.key, *values, *(value.rpartition(" ")[2] for value in values)]

    @cached_property
    def _plain_http(self) -> PlainHttp | None:
        """Calls go through the SDK where it has more to do, for a cloud, a proxy or a password in the address."""
        needs_sdk = self.judge.cloud or getproxies().keys() - {"no"} or self.client.base_url.userinfo
        return None if needs_sdk else PlainHttp(self.client, self.path, self._tls, self._follows_redirects)

    async def aclose(self) -> None:
        await self.client.close()
        if self._plain_http:
            await self._plain_http.close()

    def _headers(self, key: str, omit: object) -> Json:
        """The SDKs add the headers in *_CUSTOM_HEADERS, which may hold a key that a server elsewhere must not get."""
        lines = os.environ.get(f"{self.judge.api.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if ":" in line and self.judge.is_elsewhere]
        authorization = omit if self.judge.cloud else f"Bearer {key}"
        headers = {name: authorization if name.lower() == "authorization" else omit for name in names}
        headers |= dict.fromkeys(_PLATFORM_HEADERS, omit)
        headers |= {name: value.get_secret_value() for name, value in self.judge.headers.items()}
        return headers | ({"anthropic-workspace-id": self.judge.workspace} if self.judge.workspace else {})

    @abstractmethod
    def request(self, prompt: Prompt, options: RequestOptions, blocks: Sequence[TextBlock]) -> Json:
        """`blocks` is the same prompt in parts, the system prompt first, for a request with cache marks."""

    @abstractmethod
    def read(self, body: Json) -> ProviderReply: ...

    @abstractmethod
    async def retirement(self) -> str | None:
        """Returns the date on which the model will be retired, if one is announced."""

    def options(self, prompt: Prompt) -> RequestOptions:
        fallback = self._fallbacks.get(prompt.system)
        return fallback.options if fallback and time.time() < fallback.until else self.option_sets[0]

    def reply_tokens(self, prompt: Prompt) -> int:
        """vLLM rejects a request whose prompt and limit together pass the context, however short the reply would be."""
        context = self.judge.context_tokens
        # No token is shorter than a byte, and a prompt is cut to leave a quarter of the context.
        certainly_free = context - len(prompt.system.encode()) - len(prompt.user.encode())
        return min(self.judge.max_output_tokens, max(certainly_free, context // 4))

    async def call(self, prompt: Prompt) -> CallOutcome:
        return await self._send(prompt, self.options(prompt), self.cache_policy.for_call(prompt, time.time()))

    async def negotiate_options(self, prompt: Prompt) -> CallOutcome:
        """Sends a prompt that contains no trace with each set of options, fullest first, until the server accepts one.

        Simpler options are adopted only if the fullest fail again afterwards, only for this rubric, and only for a
        while. So neither a transient error nor one that a trace causes changes later requests.
        """
        fullest, *simpler_sets = self.option_sets
        blocks = self.cache_policy.for_control_call(prompt)
        first = await self._send(prompt, fullest, blocks)
        if isinstance(first, ProviderReply):
            self._fallbacks.pop(prompt.system, None)
        if not _may_be_caused_by_options(first):
            return first
        for options in simpler_sets:
            outcome = await self._send(prompt, options, blocks)
            if isinstance(outcome, ProviderReply):
                again = await self._send(prompt, fullest, blocks)
                if isinstance(again, ProviderReply):
                    return replace(again, usage=_total_usage(outcome.usage, again.usage))
                times = self._fallbacks[prompt.system].times + 1 if prompt.system in self._fallbacks else 1
                self._fallbacks[prompt.system] = _Fallback(
                    options, time.time() + backoff_seconds(times, 60, HOUR), times
                )
            if not _may_be_caused_by_options(outcome):
                return outcome
        return first

    async def _send(self, prompt: Prompt, options: RequestOptions, blocks: Sequence[TextBlock]) -> CallOutcome:
        body = self.request(prompt, options, blocks)
        try:
            # The client's timeout is for each read, so a reply that trickles would outlast it.
            async with asyncio.timeout(self.judge.timeout_seconds):
                reply = await self._post(body)
        except self.errors as error:
            return self.failure(error)
        return self.outcome(*reply)

    async def _post(self, body: Json) -> HttpReply:
        if self._plain_http:
            return await self._plain_http.post(body)
        # The SDKs' public `post` skips their conversion of typed parameters and replies, which is slow.
        options = {"headers": self.call_headers}
        response = await self.client.post(self.path, cast_to=httpx2.Response, body=body, options=options)
        return HttpReply(response.status_code, response.content)

    def outcome(self, status: int, body: bytes | Json, retry_after: str | None = None) -> CallOutcome:
        if not 200 <= status < 300:
            return read_error(status, body, self.secrets, retry_after_seconds(retry_after))
        try:
            return self.read(orjson.loads(body) if isinstance(body, bytes) else body)
        except PARSE_ERRORS:
            detail = "answered 200 with something that is not a model's reply"
            return Failure(ErrorKind.UNAVAILABLE, detail, maybe_billed=True)

    def failure(self, error: BaseException) -> Failure:
        response: httpx2.Response | None = getattr(error, "response", None)
        if response is not None:
            wait = retry_after_seconds(response.headers.get("retry-after"))
            return read_error(response.status_code, response.content, self.secrets, wait)
        timed_out = False
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, aiohttp.ClientConnectorCertificateError):
                advice = "if a private authority signed it, name that authority's PEM file as `certificate`"
                return Failure(ErrorKind.UNAVAILABLE, f"has a TLS certificate that cannot be verified; {advice}")
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                return Failure(ErrorKind.UNAVAILABLE, f"cannot be reached ({type(cause).__name__})")
            timed_out |= isinstance(cause, TimeoutError)
            cause = cause.__cause__
        detail = "dropped the connection, or did not speak HTTP"
        if timed_out:
            detail = f"gave no answer in {self.judge.timeout_seconds:g} s"
        return Failure(ErrorKind.UNAVAILABLE, detail, maybe_billed=True, timed_out=timed_out)


class ApiWithBatches(ProviderBase):
    """A provider that also has a batch API. These methods raise one of `errors`; pass it to `failure`."""

    has_batches = True

    @abstractmethod
    async def submit_batch(self, label: str, requests: Mapping[str, Json]) -> str:
        """Returns the provider's id for the batch."""

    @abstractmethod
    def batches_since(self, moment: float) -> AsyncIterator[RemoteBatch]: ...

    @abstractmethod
    async def batch_results(self, batch_id: str) -> dict[str, CallOutcome] | None:
        """Returns None until the batch has ended. A request that was never run has no result."""

    @abstractmethod
    async def delete_batch(self, batch_id: str) -> None:
        """Deletes the provider's copy of the prompts and results."""


def _may_be_caused_by_options(outcome: CallOutcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind is ErrorKind.REJECTED and outcome.status != 403


def _total_usage(one: Usage | None, other: Usage | None) -> Usage | None:
    return Usage(*map(sum, zip(one, other, strict=True))) if one and other else None
