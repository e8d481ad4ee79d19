"""What the providers' APIs have in common."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

import aiohttp
import httpx2
import orjson

from judgecore.prompt import Prompt
from judgecore.retry import retry_after_seconds
from judgecore.settings.judges import JudgeModel
from worker.providers.outcomes import GARBLED, Answer, Failure, Fault, Outcome, read_error

Json = dict[str, Any]


class Style(NamedTuple):
    """How much a request asks of a server. One that rejects a style is tried with the next plainer one."""

    # Fields that only the provider's own API is sure to know, such as marks for prompt caching.
    native: bool
    structured: bool
    limit_field: str = "max_tokens"


class RemoteBatch(NamedTuple):
    id: str
    size: int
    # The name that we gave it, where the API keeps one.
    label: str | None = None


class Api(ABC):
    """One judge's connection."""

    home: str
    path: str
    styles: Sequence[Style]
    # The SDKs let some of their transport's errors through.
    errors: tuple[type[Exception], ...] = (TimeoutError, aiohttp.ClientError, httpx2.HTTPError)
    client: Any
    has_batches = False

    def __init__(self, judge: JudgeModel) -> None:
        self.judge = judge

    def client_options(self, http_client: type[httpx2.AsyncClient], omit: object) -> Json:
        """`omit` is the SDK's value for a header that must not be sent."""
        # The SDKs insist on some key, and would take the environment's if given none.
        key = self.judge.key or "none"
        return {
            "api_key": key,
            # Left to themselves the SDKs take an empty variable, as a compose file passes, for the address.
            "base_url": self.judge.address or self.home,
            "default_headers": self._headers(key, omit),
            "max_retries": 0,
            "timeout": httpx2.Timeout(self.judge.timeout_seconds, connect=10, pool=None),
            # Calls are bounded by `judges.concurrency`. Zero lifts aiohttp's own bound.
            # Many servers close a connection after five idle seconds, and a call that meets that is lost.
            "http_client": http_client(limits=httpx2.Limits(max_connections=0, keepalive_expiry=4)),
        }

    def _headers(self, key: str, omit: object) -> Json:
        """The SDKs add the headers in *_CUSTOM_HEADERS, which may hold a key that a server elsewhere must not get."""
        lines = os.environ.get(f"{self.judge.provider.upper()}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in lines if ":" in line and self.judge.is_elsewhere]
        return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}

    @abstractmethod
    def request(self, prompt: Prompt, style: Style) -> Json: ...

    @abstractmethod
    def read(self, body: Json) -> Answer: ...

    @abstractmethod
    async def retirement(self) -> str | None:
        """The date on which the model stops answering, if one is announced."""

    async def call(self, prompt: Prompt) -> Outcome:
        """Steps down through plainer styles while the server finds the request invalid, and keeps one that works."""
        styles, rejection = self.styles, None
        for position, style in enumerate(styles):
            outcome = await self._send(prompt, style)
            if isinstance(outcome, Answer):
                self.styles = min(self.styles, styles[position:], key=len)
            if isinstance(outcome, Answer) or outcome.fault is not Fault.REJECTED or outcome.status == 403:
                return outcome
            rejection = rejection or outcome
        return rejection or outcome

    async def _send(self, prompt: Prompt, style: Style) -> Outcome:
        body = self.request(prompt, style)
        try:
            # The client's timeout is for each read, so a reply that trickles would outlast it.
            async with asyncio.timeout(self.judge.timeout_seconds):
                # `post` skips the SDKs' walks over typed parameters and replies, which cost more than the rest.
                response = await self.client.post(self.path, cast_to=httpx2.Response, body=body)
        except self.errors as error:
            return self.failure(error)
        return self.outcome(200, response.content)

    def outcome(self, status: int, body: bytes | Json) -> Outcome:
        if status != 200:
            return read_error(status, body, self.judge.key)
        try:
            return self.read(orjson.loads(body) if isinstance(body, bytes) else body)
        except GARBLED:
            return Failure(Fault.BROKEN, "answered 200 with something that is not a model's reply", maybe_billed=True)

    def failure(self, error: BaseException) -> Failure:
        response: httpx2.Response | None = getattr(error, "response", None)
        if response is not None:
            wait = retry_after_seconds(response.headers.get("retry-after"))
            return read_error(response.status_code, response.content, self.judge.key, wait)
        timed_out = False
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                return Failure(Fault.BROKEN, f"cannot be reached ({type(cause).__name__})")
            timed_out |= isinstance(cause, TimeoutError)
            cause = cause.__cause__
        detail = (
            f"gave no answer in {self.judge.timeout_seconds:g} s"
            if timed_out
            else "dropped the connection, or did not speak HTTP"
        )
        return Failure(Fault.BROKEN, detail, maybe_billed=True)


class ApiWithBatches(Api):
    """A provider that also has a batch API. These methods raise one of `errors`, which `failure` reads."""

    has_batches = True

    @abstractmethod
    async def submit_batch(self, label: str, requests: Mapping[str, Json]) -> str:
        """Returns the provider's id for it."""

    @abstractmethod
    def batches_since(self, moment: float) -> AsyncIterator[RemoteBatch]: ...

    @abstractmethod
    async def batch_results(self, batch_id: str) -> dict[str, Outcome] | None:
        """None until the batch has ended. A request that was never run has no result."""

    @abstractmethod
    async def forget_batch(self, batch_id: str) -> None:
        """Deletes the provider's copy of the prompts and results."""
