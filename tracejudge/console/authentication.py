"""Decides who may see the console: checks the token, and refuses requests made by other sites."""

import hmac
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from pydantic import SecretStr

from judgecore.settings import Settings
from judgecore.times import WEEK
from sampler.receive.auth import is_loopback_host

COOKIE = "tracejudge_console"
SIGNED_IN_SECONDS = WEEK

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, browsers would send `Origin: null` on our own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_known_host(request: web.Request, settings: Settings) -> bool:
    """Without a token, only the Host header tells our own pages from a site whose DNS points at this machine."""
    if settings.listen.console_token:
        return True
    return is_loopback_host(request.host) or _is_public_host(request.host, settings)


def is_cross_site(request: web.Request, settings: Settings) -> bool:
    """Other sites, including other ports of this host, may link to a page and do nothing else."""
    reads = request.method in ("GET", "HEAD")
    if site := request.headers.get("Sec-Fetch-Site"):
        follows_link = reads and request.headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not follows_link
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback addresses.
    origin = request.headers.get("Origin")
    if reads or origin is None:
        return False
    host = origin.partition("://")[2]
    return host != request.host and not _is_public_host(host, settings)


def _is_public_host(host: str, settings: Settings) -> bool:
    return settings.console_url is not None and host.lower() == urlsplit(settings.console_url).netloc.lower()


class ConsoleSession(NamedTuple):
    """`id` is the time of expiry, then a dash and random digits."""

    id: str
    expires_at: float


def session_of(request: web.Request, token: SecretStr) -> ConsoleSession | None:
    """Returns the session in the request's cookie, if that is genuine and has not expired."""
    cookie = request.cookies.get(COOKIE, "")
    session_id = cookie.partition(".")[0]
    if not (cookie.isascii() and hmac.compare_digest(cookie, session_cookie(token, session_id))):
        return None
    expires_at = float(session_id.partition("-")[0])
    return ConsoleSession(session_id, expires_at) if time.time() < expires_at else None


def session_cookie(token: SecretStr, session_id: str) -> str:
    """Signs the id with the token, so that every process accepts it and a new token signs everyone out."""
    signature = hmac.digest(token.get_secret_value().encode(), f"console session {session_id}".encode(), "sha256")
    return f"{session_id}.{signature.hex()}"
