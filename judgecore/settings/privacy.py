"""The `privacy` section."""

import re

from pydantic import PositiveFloat

from judgecore.documents import Section


class Privacy(Section):
    mask: bool = True
    patterns: dict[str, re.Pattern[str]] = {}
    allow: tuple[str, ...] = ()
    transcript_days: PositiveFloat = 30
    decision_days: PositiveFloat = 7
    verdict_days: PositiveFloat = 400
