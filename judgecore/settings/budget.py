"""The `budget` section. A day runs from midnight to midnight, UTC."""

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from judgecore.documents import Section


class Budget(Section):
    usd_per_day: PositiveFloat = 50
    unpriced_calls_per_day: PositiveInt = 10_000
    # These shares of the daily cap are reserved for the judge control set and for escalations.
    regression_share: float = Field(0.02, ge=0, le=0.4)
    escalation_share: float = Field(0.03, ge=0, le=0.4)
    # Thinning for the budget leaves at least this share of each stratum's sampling rate.
    floor: float = Field(0.01, gt=0, le=1)
    service_shares: dict[str, PositiveFloat] = {}

    @field_validator("service_shares")
    @classmethod
    def _parts_of_the_whole(cls, shares: dict[str, float]) -> dict[str, float]:
        if (total := round(sum(shares.values()), 9)) > 1:
            raise ValueError(f"the shares add up to {total * 100:g}%, but may not exceed 100%; write 30% as 0.3")
        if any(not name or "*" in name or "?" in name for name in shares):
            raise ValueError("give each service's whole name, without wildcards; the others divide what is left")
        return shares
