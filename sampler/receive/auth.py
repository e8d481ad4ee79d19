"""Checks the bearer token and the Host header of incoming requests."""

import hmac
from urllib.parse import urlsplit

from pydantic import SecretStr

from judgecore.settings.listen import HostPort


def token_matches(authorization_header: str | None, token: SecretStr) -> bool:
    scheme, _, given = (authorization_header or "").partition(" ")
    expected = token.get_secret_value().encode()
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), expected)


def is_loopback_host(host_header: str) -> bool:
    """Returns False for a name that an attacker's DNS has pointed at this machine."""
    try:
        return HostPort(urlsplit(f"//{host_header}").hostname or "", 0).is_loopback
    except ValueError:
        return False
