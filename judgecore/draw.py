"""Random draws that give the same answer in every process and after every restart."""

import hashlib


def draw(*key: str) -> float:
    """Returns a number in [0, 1) that depends only on the key, and is uniform and independent across keys."""
    digest = hashlib.blake2b("\0".join(key).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / (1 << 53)
