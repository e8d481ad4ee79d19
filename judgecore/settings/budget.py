"""The `budget` section."""

from pydantic import PositiveFloat

from judgecore.documents import Section


class Budget(Section):
    usd_per_day: PositiveFloat = 50
