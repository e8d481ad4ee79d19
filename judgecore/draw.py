"""Random draws that give the same answer in every process and after every restart."""

import hashlib


def draw(*key: str) -> float:
    """A number in [0, 1), uniform over keys and independent between them."""
    digest = hashlib.blake2b("\0".join(key).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / (1 << 53)
