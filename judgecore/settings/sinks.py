"""What export and alert sinks have in common."""

from collections import Counter
from typing import TypeVar

from judgecore.documents import Section


class SinkSettings(Section):
    """Queued items wait under the sink's `name`, so they follow it when its address is corrected."""

    type: str
    name: str = ""


SinkT = TypeVar("SinkT", bound=SinkSettings)


def uniquely_named(sinks: tuple[SinkT, ...]) -> tuple[SinkT, ...]:
    """Calls an unnamed sink by its type: `otlp`, then `otlp-2`."""
    seen: Counter[str] = Counter()
    named = []
    for sink in sinks:
        name = sink.name or sink.type
        seen[name] += 1
        named.append(sink.changed(name=name if seen[name] == 1 else f"{name}-{seen[name]}"))
    return tuple(named)
