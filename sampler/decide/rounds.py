"""What the rounds that decide traces and those that decide conversations have in common."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from judgecore.chunks import chunks
from judgecore.errors import DatabaseUnavailable

log = logging.getLogger(__name__)

# Other samplers leave the items of a round alone for this long.
LEASE_SECONDS = 15

Record = TypeVar("Record", bound=tuple[Any, ...])


def isolating_errors(decide: Callable[[Sequence[Record]], None], due: Sequence[Record], kind: str) -> None:
    """Splits a failing round in halves, so that an item which cannot be stored does not delay the others.

    Each item is a record whose first field is its id.
    """
    if not due:
        return
    try:
        decide(due)
    except DatabaseUnavailable:
        raise
    except Exception as error:
        if len(due) == 1:
            log.error("%s %s will be tried again; deciding it raised %s.", kind, due[0][0], type(error).__name__)
            return
        for half in chunks(due, (len(due) + 1) // 2):
            isolating_errors(decide, half, kind)
