"""Refuses a rubric that is well formed but could not work, and so would give no figures or wrong ones."""

import asyncio
import re

from judgecore.errors import UserError
from judgecore.masking import Masker
from judgecore.settings import Settings
from rubrics.check_process import run_check
from rubrics.rendering import LEAST_ROOM_TOKENS, room_for_trace
from rubrics.rubric import Rubric

_PLACEHOLDER = re.compile(r"(\[[\w.-]+:)[0-9a-f]{8}\]")
# Each private value with a harmless look-alike. A pattern that matches both, such as \d+, is not about the first.
_LOOK_ALIKES = {
    "jane.doe@example.com": "jane.doe.example.com",
    "4111 1111 1111 1111": "4111 1111",
    "4111111111111111": "41111111",
}


def refuse_broken_check(rubric: Rubric) -> None:
    """Runs a Python check's file, which loading does not, and so finds a missing import."""
    if rubric.check and (outcome := asyncio.run(run_check(rubric.check, None))).passed is None:
        raise UserError(f"The check of the rubric {rubric.name} cannot be loaded: {outcome.reason}.")


def refuse_unreachable(rubric: Rubric, settings: Settings) -> None:
    """On live traffic, a rubric sees only the segments that are recorded, what fits beside it, and masked text."""
    known = settings.sampling.segment_names
    if unknown := rubric.applies_to.keys() - set(known):
        raise UserError(
            f"The rubric {rubric.name} would never apply: `applies_to` names {min(unknown)!r}, which is not a segment. "
            f"The segments are {', '.join(known)}; add your own under `sampling.segments`."
        )
    for judge in () if rubric.check else settings.judges.cheap + settings.judges.strong:
        if room_for_trace(rubric, judge) < LEAST_ROOM_TOKENS:
            raise UserError(
                f"The rubric {rubric.name} leaves no room for a trace in the {judge.context_tokens:,} tokens of "
                f"{judge.name}. Shorten the rubric, or raise that judge's `context_tokens`."
            )
    refuse_masked_check(rubric, settings)


def refuse_masked_check(rubric: Rubric, settings: Settings) -> None:
    """A check for a leaked address would pass every answer, since no answer holds one once it is masked."""
    for text in _texts_looked_for(rubric):
        placeholder = _PLACEHOLDER.search(Masker(settings.privacy, b"").text(text))
        if placeholder and rubric.check and placeholder[1] not in rubric.check.rule + text:
            raise UserError(
                f"The rubric {rubric.name} checks for text that is masked before any check sees it. "
                f"Use a `regex` or `not_regex` that matches its placeholder instead: '\\{placeholder[1]}'."
            )


def _texts_looked_for(rubric: Rubric) -> list[str]:
    check = rubric.check
    if check and check.method == "exact_match":
        return [rubric.reference or ""]
    if not check or check.method not in ("regex", "not_regex"):
        return []
    matches = re.compile(check.rule).fullmatch
    kinds = [private for private, harmless in _LOOK_ALIKES.items() if matches(private) and not matches(harmless)]
    is_literal = set(check.rule).isdisjoint("*+{[")
    return [*kinds, re.sub(r"\\(\W)", r"\1", check.rule)] if is_literal else kinds
