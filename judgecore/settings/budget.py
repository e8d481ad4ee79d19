"""The `budget` section. A day runs from midnight to midnight, UTC."""

from pydantic import Field, PositiveFloat, PositiveInt

from judgecore.documents import Section


class Budget(Section):
    usd_per_day: PositiveFloat = 50
    unpriced_calls_per_day: PositiveInt = 10_000
    # Shares of the day's cap that other calls cannot touch.
    regression_share: float = Field(0.02, ge=0, le=0.4)
    escalation_share: float = Field(0.03, ge=0, le=0.4)
    # The least that the budget leaves of any stratum's sampling rate.
    floor: float = Field(0.01, gt=0, le=1)
