"""The `reading` section: where to find the text and ids of traces that follow no known convention."""

import re

from judgecore.documents import Section


class ReadingSettings(Section):
    input_keys: tuple[str, ...] = ()
    output_keys: tuple[str, ...] = ()
    reference_keys: tuple[str, ...] = ()
    conversation_keys: tuple[str, ...] = ()
    user_keys: tuple[str, ...] = ()
    failure_patterns: tuple[re.Pattern[str], ...] = ()
