"""Stands in for a model that names and sorts failure modes. It groups only notes whose opening words are the same."""

import re
from collections import defaultdict
from typing import Any

from worker.failures.prompts import NAMING, SORTING

SYSTEM_PROMPTS = (NAMING, SORTING)
_OPENING_WORDS = 12


def reply_to(system: str, user: str) -> dict[str, Any]:
    definitions = [line.rpartition(": ")[2] for line in block_lines(user, "modes")]
    numbers = defaultdict(list)
    for number, note in enumerate(block_lines(user, "notes"), 1):
        words = re.findall(r"[^\W\d_][^\W\d_]*(?:['\u2019,.-][^\W\d_]*)?", re.sub(r"^\(x\d+\) ", "", note))
        numbers[" ".join(words[:_OPENING_WORDS]).rstrip(",.")].append((number, " ".join(words).rstrip(",.")))
    if system == NAMING:
        new = {opening: notes for opening, notes in numbers.items() if opening not in definitions}
        named = [
            {"name": notes[0][1], "definition": opening, "notes": [number for number, _ in notes]}
            for opening, notes in new.items()
        ]
        return {"modes": named}
    mode_of = {definition: number for number, definition in enumerate(definitions, 1)}
    entries = [(number, mode_of.get(opening, 0)) for opening, notes in numbers.items() for number, _ in notes]
    return {"sorted": [{"note": note, "mode": mode} for note, mode in sorted(entries)]}


def block_lines(user: str, block: str) -> list[str]:
    text = user.partition(f"<trace:{block}>\n")[2].partition(f"\n</trace:{block}>")[0]
    return [line.partition(". ")[2] for line in text.splitlines()]
