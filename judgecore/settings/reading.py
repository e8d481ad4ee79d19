"""The `reading` section: help for traces that follow no known dialect."""

import re

from judgecore.documents import Section


class ReadingSettings(Section):
    input_keys: tuple[str, ...] = ()
    output_keys: tuple[str, ...] = ()
    reference_keys: tuple[str, ...] = ()
    failure_patterns: tuple[re.Pattern[str], ...] = ()
