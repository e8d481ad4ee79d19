"""Refuses a rubric that is well formed but could not work, and so would give no pass rate or a wrong one."""

import asyncio

from judgecore.errors import UserError
from judgecore.settings import Settings
from rubrics.checks.process import run_check
from rubrics.prompt.rendering import LEAST_ROOM_TOKENS, room_for_trace
from rubrics.rubric import Rubric


def refuse_broken_check(rubric: Rubric) -> None:
    """Runs a Python check's file, which loading does not, and so finds a missing import."""
    if rubric.check and (outcome := asyncio.run(run_check(rubric.check, None))).passed is None:
        raise UserError(f"The check of the rubric {rubric.name} cannot be loaded: {outcome.reason}.")


def refuse_unusable(rubric: Rubric, settings: Settings) -> None:
    """Refuses a rubric that names a segment which is not recorded, or that leaves a judge no room for a trace."""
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
