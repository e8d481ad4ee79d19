"""The `reading` section: where to find the text of traces that follow no known convention."""

import re

from judgecore.documents import Section


class ReadingSettings(Section):
    input_keys: tuple[str, ...] = ()
    output_keys: tuple[str, ...] = ()
    reference_keys: tuple[str, ...] = ()
    failure_patterns: tuple[re.Pattern[str], ...] = ()
