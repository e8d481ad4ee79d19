"""Posts a judge call to the address and with the headers that the provider's SDK would use.

The SDKs take two to three times the processor time of aiohttp alone, which limits how fast a worker judges.
"""

import ssl
from functools import cached_property
from typing import Any, NamedTuple

import aiohttp
import orjson

CONNECT_SECONDS = 10
# Many servers close a connection after five idle seconds, which would fail a call that reuses it.
KEEP_ALIVE_SECONDS = 4


class HttpReply(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None = None


class PlainHttp:
    """`client` is an SDK's client whose credentials never change."""

    def __init__(self, client: Any, path: str, tls: ssl.SSLContext, follows_redirects: bool) -> None:
        self._url = str(client.base_url.join(path.lstrip("/")))
        # A later header replaces an earlier one in any letter case, and one that is not text is to be left out.
        headers = {name.lower(): value for name, value in (client.auth_headers | client.default_headers).items()}
        self._headers = {name: value for name, value in headers.items() if isinstance(value, str)}
        self._tls = tls
        self._follows_redirects = follows_redirects

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It is made on first use, since that must happen on the event loop."""
        # Calls are bounded by `judges.concurrency`. Zero lifts aiohttp's own bound.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=self._tls)
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
        return aiohttp.ClientSession(connector=connector, timeout=timeout, headers=self._headers)

    async def post(self, body: dict[str, Any]) -> HttpReply:
        data = orjson.dumps(body)
        async with self._session.post(self._url, data=data, allow_redirects=self._follows_redirects) as response:
            return HttpReply(response.status, await response.read(), response.headers.get("retry-after"))

    async def close(self) -> None:
        await self._session.close()
