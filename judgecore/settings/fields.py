"""Field types that several sections of the settings share."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr


def _web_address(url: SecretStr) -> SecretStr:
    parts = urlsplit(url.get_secret_value())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address that starts with http:// or https://")
    return url


def origin(url: SecretStr) -> str:
    """The part of an address that is safe to show: user names, paths and queries can all hold secrets."""
    parts = urlsplit(url.get_secret_value())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


Share = Annotated[float, Field(ge=0, le=1)]
Url = Annotated[SecretStr, AfterValidator(_web_address)]
