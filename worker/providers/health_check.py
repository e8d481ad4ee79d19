"""Checks for `doctor` whether a judge can be called, at the price of one very short call."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from judgecore.prompt import JudgePaused, Prompt, object_schema
from judgecore.settings.judges import JudgeModel
from judgecore.trace import JUDGE_PROMPT_MARK
from worker.budget.prices import price_schedule
from worker.providers.responses import PARSE_ERRORS, ErrorKind, Failure
from worker.providers.sdk_loading import connect

_NOTICE = timedelta(days=30)
_PROMPT = Prompt(
    f'{JUDGE_PROMPT_MARK} check\nReply with the JSON object {{"verdict": "pass"}}.',
    "This is a test of the connection.",
    object_schema(verdict={"type": "string", "enum": ["pass"]}),
)


class Health(NamedTuple):
    ok: bool
    detail: str


async def check_judge(judge: JudgeModel) -> Health:
    """Makes a real call, since no free request reveals spent credit or a setting that the model rejects."""
    if judge.missing:
        return Health(False, judge.missing)
    brief = judge.changed(
        max_output_tokens=min(judge.max_output_tokens, 256), timeout_seconds=min(judge.timeout_seconds, 30)
    )
    try:
        api, retires = await connect(brief), None
    except JudgePaused as error:
        return Health(False, str(error))
    async with aclosing(api):
        outcome = await api.negotiate_options(_PROMPT)
        # Most compatible servers have no endpoint that describes a model, and some answer with a web page.
        with suppress(*api.errors, *PARSE_ERRORS):
            retires = await asyncio.wait_for(api.retirement(), 10)
    notes = [f"It retires on {retires}: name another model before then."] if retires else []
    if isinstance(outcome, Failure) and outcome.kind is not ErrorKind.THROTTLED:
        return Health(False, " ".join([f"The judge {judge.name} {outcome.detail}", *notes]))
    if not api.options(_PROMPT).structured:
        notes.append("It takes no JSON schema, so its replies are only checked afterwards.")
    prices = price_schedule(judge)
    if prices is None:
        notes.append("Its price is unknown, so the dollar cap does not hold for it; give it a `price`.")
    elif (step := prices.first_step) and api.judge.context_tokens > step:
        notes.append(
            f"A prompt of over {step:,} tokens costs more for each token; lower `context_tokens` to avoid that."
        )
    soon = retires is not None and retires[:10] <= (datetime.now(UTC) + _NOTICE).date().isoformat()
    state = "answers."
    if isinstance(outcome, Failure):
        # A cloud's answer names the quota, which may be zero until it is applied for.
        state = outcome.detail if judge.cloud else "is at its rate limit."
    return Health(not soon, " ".join([f"The judge {judge.name} {state}", *notes]))
