from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Python 3.11 has no itertools.batched. The default size suits an SQL `IN` list."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
