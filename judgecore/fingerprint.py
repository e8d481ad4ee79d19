"""Gives requests that differ only in numbers, ids and masked values the same short hash."""

import hashlib
import re

from judgecore.masking.placeholders import PLACEHOLDER

# The lookbehind makes each word be tried once, so the time stays linear.
_WORD_WITH_DIGIT = re.compile(r"(?<![\da-z_-])[a-z_-]*+\d[\da-z_-]*")


def request_fingerprint(masked_request: str) -> str | None:
    """Returns None for an empty request, which says nothing about who sent it."""
    words = _WORD_WITH_DIGIT.sub("0", PLACEHOLDER.sub("0", masked_request).lower()).split()
    return hashlib.blake2b(" ".join(words).encode(errors="replace"), digest_size=8).hexdigest() if words else None
