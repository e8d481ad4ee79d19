"""Makes the HTTP requests of pull sources, and turns their failures into errors that say what to fix."""

import ssl
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from judgecore.errors import UserError
from judgecore.retry import retry_after_seconds
from judgecore.settings.fields import origin
from judgecore.settings.pull import PullSource
from sampler.otlp import from_json

_TIMEOUT_SECONDS = 60
_MAX_REPLY_BYTES = 256 * 2**20


class SourceError(UserError):
    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_general(self) -> bool:
        """Returns whether other requests to this source would probably fail too just now."""
        return self.status in (None, 401, 403, 429, 502, 503)


class BackendResponse(NamedTuple):
    status: int
    body: bytes
    retry_after: float | None


class BackendClient:
    """Error messages show only the origin of the address, since the rest may be a secret.

    `requests` counts those made, and `rate_limit` is the number that a 429 answer said were allowed.
    """

    def __init__(self, source: PullSource) -> None:
        self.origin = origin(source.url)
        self.requests = 0
        self.rate_limit: int | None = None
        self._source = source
        headers = {name: value.get_secret_value() for name, value in source.headers.items()}
        if source.api_key:
            headers["authorization"] = f"Bearer {source.api_key.get_secret_value()}"
        keys = [key.get_secret_value() for key in (source.public_key, source.secret_key) if key]
        self._client = httpx2.Client(
            base_url=source.url.get_secret_value(),
            headers=headers,
            auth=httpx2.BasicAuth(*keys) if keys else None,
            timeout=httpx2.Timeout(_TIMEOUT_SECONDS, connect=5),
            verify=_ssl_context(source.certificate),
        )

    def close(self) -> None:
        self._client.close()

    def json(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        return from_json.parse(self.get(path, query).body)

    def get(
        self,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        expect: tuple[int, ...] = (),
        accept: str = "application/json",
    ) -> BackendResponse:
        """Returns a success or a status in `expect`. Query values that are None are left out."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        self.requests += 1
        try:
            with self._client.stream("GET", path, params=given, headers={"accept": accept}) as response:
                retry_after = retry_after_seconds(response.headers.get("retry-after"))
                reply = BackendResponse(response.status_code, self._read(response), retry_after)
        except httpx2.HTTPError as error:
            raise SourceError(f"cannot reach {self.origin}: {str(error) or type(error).__name__}") from None
        if response.is_success or reply.status in expect:
            return reply
        if reply.status == 429 and (allowed := response.headers.get("x-ratelimit-limit", "")).isdecimal():
            self.rate_limit = int(allowed)
        raise self.refusal(reply)

    def refusal(self, reply: BackendResponse) -> SourceError:
        answer = f"{reply.status} {httpx2.codes.get_reason_phrase(reply.status)}"
        return SourceError(f"{self.origin} answered {answer}{self._advice(reply)}", reply.status, reply.retry_after)

    def _read(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        for part in response.iter_bytes():
            body += part
            if len(body) > _MAX_REPLY_BYTES:
                raise SourceError(f"{self.origin} sent more than {_MAX_REPLY_BYTES >> 20} MiB; lower `page_size`")
        return bytes(body)

    def _advice(self, reply: BackendResponse) -> str:
        if reply.status in (401, 403):
            keys = "`public_key` and `secret_key`" if self._source.type == "langfuse" else "`api_key` or `headers`"
            return f"; check {keys}"
        if reply.status < 400 or reply.status in (404, 405):
            return f"; check that `url` is the base address of {self._source.type.title()}'s query API"
        return f": {reply.body[:200].decode(errors='replace').strip()!r}" if reply.status in (400, 422) else ""


@cache
def _ssl_context(certificate: Path | None) -> ssl.SSLContext:
    """Loading the system's certificates costs more than a whole turn of pulling."""
    return ssl.create_default_context(cafile=certificate) if certificate else httpx2.create_ssl_context()


def iso_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
