"""The `budget` section. A day runs from midnight to midnight, UTC."""

from pydantic import Field, PositiveFloat, PositiveInt

from judgecore.documents import Section


class Budget(Section):
    usd_per_day: PositiveFloat = 50
    unpriced_calls_per_day: PositiveInt = 10_000
    # These shares of the daily cap are reserved for the judge control set and for escalations.
    regression_share: float = Field(0.02, ge=0, le=0.4)
    escalation_share: float = Field(0.03, ge=0, le=0.4)
    # Thinning for the budget leaves at least this share of each stratum's sampling rate.
    floor: float = Field(0.01, gt=0, le=1)
