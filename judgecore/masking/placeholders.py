"""Builds and recognises the placeholders that stand in for masked values."""

import hashlib
import re

PLACEHOLDER = re.compile(r"\[(?P<kind>[\w.-]{1,64}):(?P<hash>[0-9a-f]{8})(?: ending (?P<ending>\d{4}))?\]")
# A JSON number has to become a string to hold a placeholder. This follows it, so that its type is not lost.
NUMBER_NOTE = " (a number)"
AT_SIGN = r"@|%(?:25)?40|&#64;|&#x40;|\\{1,8}u0040|\\@|\uff20"


def normalised(kind: str, value: str) -> str:
    """Returns the canonical spelling of a value that can be written in several ways."""
    if kind == "card":
        return re.sub(r"\D", "", value)
    if kind == "email":
        return re.sub(AT_SIGN, "@", value.lower()).replace("%2b", "+")
    return value


def placeholder(kind: str, value: str, key: bytes) -> str:
    value = normalised(kind, value)
    digest = hashlib.blake2b(value.encode(errors="replace"), key=key, digest_size=4).hexdigest()
    ending = f" ending {value[-4:]}" if kind == "card" and len(value) > 12 else ""
    return f"[{kind}:{digest}{ending}]"
