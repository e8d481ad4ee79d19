"""The factors by which sampling is reduced to fit the budget and the backlog."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Thinning:
    """Factors in (0, 1] for a trace's sampling probability, by whether it has a failed tool call."""

    failed_tools: float = 1.0
    others: float = 1.0
