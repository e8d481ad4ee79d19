"""The factors by which sampling is reduced to fit the budget and the backlog."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Thinning:
    """Factors in (0, 1] for a trace's sampling probability, by whether it has a failed tool call.

    `services` has the factors of the services with a share of the budget, which replace these.
    """

    failed_tools: float = 1.0
    others: float = 1.0
    services: Mapping[str, "Thinning"] = field(default_factory=dict, hash=False)

    def of(self, service: str) -> "Thinning":
        return self.services.get(service, self)
