"""HTTP for sinks: one client set-up, and one reading of failures."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx2
from pydantic import SecretStr

from exporters.sink import Failed, Refused, SinkDown
from judgecore.retry import retry_after_seconds
from judgecore.settings.fields import origin

TIMEOUT_SECONDS = 10
# These blame the request's content.
_REFUSALS = frozenset({400, 409, 413, 422})
# These may: a firewall answers 403 to text that looks like an attack. Any other failure stops the queue.
_IN_DOUBT = frozenset({403, 500})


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
        except httpx2.HTTPError as error:
            raise SinkDown(f"cannot reach {self.origin}: {str(error) or type(error).__name__}") from None
        if response.is_success or response.status_code in expect:
            return response
        answer = f"{self.origin} answered {response.status_code} {response.reason_phrase}"
        if response.status_code in _REFUSALS:
            raise Refused(f"{answer}: {response.text[:200]!r}")
        wait = retry_after_seconds(response.headers.get("retry-after"))
        raise Failed(answer) if response.status_code in _IN_DOUBT and not wait else SinkDown(answer, wait)
