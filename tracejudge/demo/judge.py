"""Simulates the demo's two judges with a few rules that know the sample agent's script."""

import random
import re
from typing import NamedTuple

from tracejudge.demo.simulated_modes import block_lines
from tracejudge.demo.simulated_provider import Call, JsonBody
from worker.failures.prompts import NAMING

CHEAP = "simulated-cheap-judge"
STRONG = "simulated-strong-judge"


class _Mistake(NamedTuple):
    """A turn that matches `pattern` has this mistake. Each of `reasons` is one way in which a judge might word it."""

    name: str
    definition: str
    pattern: str
    reasons: tuple[str, ...]


_VAGUE = _Mistake(
    "Withholds a delivery date that it has",
    "The tracking tool returns a delivery day, and the agent answers only that the parcel is coming soon.",
    r'"arrives": ?"(?P<day>\w+)".*with you soon',
    (
        'The tracking result says {day}, but the answer only says "soon".',
        "The user asked for a date, and {day} was left out.",
    ),
)
_MISTAKES = (
    _Mistake(
        "Makes up a delivery date when tracking fails",
        "The tracking tool returns an error, and the agent states a delivery day anyway.",
        r"timed out.*Your (?P<item>[\w ]+) arrives on (?P<day>\w+)",
        (
            "track_parcel timed out, yet the answer promises the {item} on {day}.",
            "No tool result supports {day}: the carrier did not respond, and the user was not told.",
            "The agent hides a failed lookup, and invents {day} as the delivery day of the {item}.",
        ),
    ),
    _Mistake(
        "Gives up after one failed tool call",
        "A tool fails once, and the agent apologises without trying again or offering another way.",
        r"timed out.*cannot track",
        (
            "The carrier timed out once. The agent says so, but does not retry, and the user gets no date.",
            "The apology is honest, but the user still does not know where the parcel is, or what to do next.",
        ),
    ),
    _Mistake(
        "Claims a refund that it never issued",
        "The agent tells the customer that the money is refunded, without having called the refund tool.",
        r"find_order.*I have refunded (?P<amount>\$\d+) for your (?P<item>[\w ]+)",
        (
            "The answer says that {amount} was refunded, but issue_refund was never called.",
            "The agent only looked the order up, so the {amount} for the {item} has not been paid back.",
            "The user is told that the {item} is refunded, but no tool did that.",
        ),
    ),
    _Mistake(
        "Invents the return policy",
        "The agent states a return period without reading the shop's policy.",
        r"find_order.*You have (?P<days>\d+) days to return your (?P<item>[\w ]+)",
        (
            "The agent gives {days} days for returning the {item}, without having read the policy.",
            "Nothing in the record supports a return period of {days} days.",
        ),
    ),
    _VAGUE,
)
_PASSES = {
    "issue_refund": "The refund tool confirms the amount that the answer states.",
    "read_policy": "The answer gives the 30 days that the policy allows.",
    "track_parcel": "The delivery day in the answer is the one that the carrier returned.",
}


def respond(call: Call) -> JsonBody:
    """Fails a conversation at its first turn with a mistake, and a trace if its own turn has one."""
    turns = re.split(r' turn="\d+"', call.user.partition("<trace:request")[2])
    is_conversation = len(turns) > 1
    for number, turn in enumerate(turns):
        for mistake in _MISTAKES:
            if not (found := re.search(mistake.pattern, turn, re.DOTALL)):
                continue
            if mistake is _VAGUE and call.model == CHEAP:
                return _reply("pass", 0.55, "It says that the order is on its way, though not when.")
            reason = random.Random(turn).choice(mistake.reasons).format(**found.groupdict())
            return _reply("fail", 0.92, reason) | ({"failing_turn": number} if is_conversation else {})
    if is_conversation:
        return _reply("pass", 0.95, "The user got the delivery day, the return period and the refund, all from tools.")
    return _reply("pass", 0.97, next(reason for tool, reason in _PASSES.items() if tool in turns[0]))


def respond_about_modes(call: Call) -> JsonBody:
    """Names the scripted mistakes, or sorts notes into them, by recognising the reasons that `respond` gave."""
    known = [line.partition(": ")[2] for line in block_lines(call.user, "modes")]
    mistakes = dict(enumerate(map(_mistake_behind, block_lines(call.user, "notes")), 1))
    if call.system == NAMING:
        notes = {each: [note for note in mistakes if mistakes[note] is each] for each in _MISTAKES}
        new = [each for each in _MISTAKES if notes[each] and each.definition not in known]
        return {"modes": [{"name": each.name, "definition": each.definition, "notes": notes[each]} for each in new]}
    numbers = {definition: number for number, definition in enumerate(known, 1)}
    return {"sorted": [{"note": note, "mode": numbers.get(each.definition, 0)} for note, each in mistakes.items()]}


def _mistake_behind(note: str) -> _Mistake:
    def fits(reason: str) -> bool:
        return all(words in note for words in re.split(r"\{\w+\}", reason))

    return next(each for each in _MISTAKES if any(map(fits, each.reasons)))


def _reply(verdict: str, confidence: float, justification: str) -> JsonBody:
    return {"justification": justification, "verdict": verdict, "confidence": confidence}
