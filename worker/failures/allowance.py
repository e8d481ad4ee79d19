"""Limits the money for naming and sorting failures to a small share of what judging costs."""

from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.prompt import Prompt, estimate_tokens
from judgecore.settings.judges import JudgeModel
from judgecore.store.failures import modes
from judgecore.store.providers import spend
from judgecore.times import DAY, WEEK
from worker.budget.prices import TYPICAL_OUTPUT_TOKENS, PriceSchedule, Rates, price_schedule, prompt_bytes
from worker.providers.responses import Usage

# The calls are recorded in the spend under this tier.
TIER = "failure_modes"
# This is less than the promised 5%, because the last call may cost more than was expected.
SHARE_OF_BILL = 0.04
# So much may be used until the first modes are a week old, or a new user would see none. It costs about a cent.
_FIRST_WEEK = Usage(input=50_000, output=10_000)
_REPLY_TOKENS_A_NOTE = 12
# Where the cheap judge's price is unknown, tokens are compared instead, with the usual ratio of output to input.
_BY_TOKENS = PriceSchedule(Rates(-1, 1, 5, 1, 1, 1))


class Allowance(NamedTuple):
    """`left` may be spent now. Work that can wait takes only `spare`, which leaves half the allowance for the rest.

    The allowance is a share of the bill of the last `seconds`.
    """

    left: float
    spare: float
    seconds: float


def current_allowance(connection: Connection, judge: JudgeModel, now: float, only_checks: bool) -> Allowance:
    """Code checks have no bill to take a share of, so with `only_checks` every week is treated as the first."""
    is_priced = price_schedule(judge) is not None

    def spent(seconds: float) -> tuple[float, float]:
        on_judging = on_modes = 0.0
        for (tier, _), totals in spend.between(connection, now - seconds, now).items():
            if not is_priced:
                billed, held = _BY_TOKENS.cost(Usage(totals.input_tokens, totals.output_tokens)), 0.0
            else:
                billed, held = totals.usd, totals.held_usd
            if tier == TIER:
                on_modes += billed + held
            else:
                on_judging += billed
        return on_judging, on_modes

    (judging_today, used_today), (judging_this_week, used_this_week) = spent(DAY), spent(WEEK)
    first_week = _prices(judge).cost(_FIRST_WEEK)
    # One day of a small bill pays for hardly any calls, so its share is saved up over a week.
    if SHARE_OF_BILL * judging_today < first_week / 7:
        seconds, limits = WEEK, [(SHARE_OF_BILL * judging_this_week, used_this_week)]
    else:
        seconds, limits = DAY, [(SHARE_OF_BILL * judging_today, used_today)]
    if only_checks or all(mode.created_at > now - WEEK for mode in modes.catalogue(connection)):
        limits.append((first_week, used_this_week))
    left, spare = (max(0, *(limit * part - used for limit, used in limits)) for part in (1, 0.5))
    return Allowance(left, spare, seconds)


def likely_cost(judge: JudgeModel, prompt: Prompt, notes: int) -> float:
    output = TYPICAL_OUTPUT_TOKENS + notes * _REPLY_TOKENS_A_NOTE
    return _prices(judge).cost(Usage(estimate_tokens(prompt_bytes(prompt)), output))


def highest_cost(judge: JudgeModel, prompt: Prompt) -> float:
    return _prices(judge).most(prompt_bytes(prompt), judge.max_output_tokens)


def _prices(judge: JudgeModel) -> PriceSchedule:
    return price_schedule(judge) or _BY_TOKENS
