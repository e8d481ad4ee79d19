"""The HTTP client that sinks share. It turns each failed request into one of the errors in `sink.py`."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx2
from pydantic import SecretStr

from exporters.delivery.batch_limit import TIMEOUT_SECONDS
from exporters.sink import AmbiguousFailure, Refused, RequestTooLarge, RequestUnfinished, SinkDown
from judgecore.retry import retry_after_seconds
from judgecore.settings.fields import origin

# These statuses mean that the request's content is at fault.
_REFUSALS = frozenset({400, 409, 422})
# These may be the content's fault, as when a firewall answers 403 to some text. Any other failure stops the queue.
_AMBIGUOUS = frozenset({403, 500})
_TIMED_OUT = frozenset({408, 504})
# The Collector and Jaeger 2 answer 400 to a body over their limit, with these words from Go's HTTP server.
_BODY_TOO_LARGE = b"request body too large"
# Some servers close the connection in the middle of a body that is too large, without an answer.
_INTERRUPTED = (
    httpx2.ReadTimeout,
    httpx2.WriteTimeout,
    httpx2.ReadError,
    httpx2.WriteError,
    httpx2.RemoteProtocolError,
)


class Endpoint:
    """Error messages show only the origin of `url`, since the rest may be a secret."""

    def __init__(
        self, url: SecretStr, headers: Mapping[str, SecretStr] | None = None, certificate: Path | None = None
    ) -> None:
        self.origin = origin(url)
        self._url = url.get_secret_value()
        self._client = httpx2.Client(
            headers={name: value.get_secret_value() for name, value in (headers or {}).items()},
            timeout=TIMEOUT_SECONDS,
            verify=ssl.create_default_context(cafile=certificate) if certificate else True,
        )

    def request(self, method: str, path: str = "", *, expect: tuple[int, ...] = (), **options: Any) -> httpx2.Response:
        """Returns a success or a status in `expect`, and raises SinkDown or Refused for anything else."""
        url = self._url.rstrip("/") + path if path else self._url
        try:
            response = self._client.request(method, url, **options)
        except _INTERRUPTED as error:
            raise RequestUnfinished(f"{self.origin} did not answer: {str(error) or type(error).__name__}") from None
        except httpx2.HTTPError as error:
            raise SinkDown(f"cannot reach {self.origin}: {str(error) or type(error).__name__}") from None
        if response.is_success or response.status_code in expect:
            return response
        answer = f"{self.origin} answered {response.status_code} {response.reason_phrase}"
        if response.status_code == 413 or (response.status_code == 400 and _BODY_TOO_LARGE in response.content):
            raise RequestTooLarge(f"{answer}: it does not take a request of {len(response.request.content):,} bytes")
        if response.status_code in _REFUSALS:
            raise Refused(f"{answer}: {response.text[:200]!r}")
        wait = retry_after_seconds(response.headers.get("retry-after"))
        if response.status_code in _TIMED_OUT:
            raise RequestUnfinished(answer, wait)
        raise AmbiguousFailure(answer) if response.status_code in _AMBIGUOUS and not wait else SinkDown(answer, wait)
