"""Scripts two weeks of a shop's support agent and its customers.

Two things go wrong in the second week. The carrier's tracking service starts to time out, and then a canary release
starts to answer without calling its tools.
"""

import json
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from judgecore.times import DAY, WEEK

STABLE, CANARY = "1.4", "1.5"
CANARY_SHARE, CANARY_DAYS, OUTAGE_DAYS = 0.3, 4, 6
_CONVERSATION_SHARE = 0.12
_ITEMS = ("kettle", "desk lamp", "backpack", "keyboard", "rain jacket", "toaster", "yoga mat", "monitor arm")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_GRUMBLES = ("Other shops give me longer.", "It was a gift, so 30 days is no use.", "I wanted a return label too.")


class Turn(NamedTuple):
    """`complaint` is what the customer would write beside a thumbs-down, and is None if they are content."""

    feature: str
    request: str
    tool: str
    result: str
    answer: str
    complaint: str | None = None


class Visit(NamedTuple):
    """One customer's turns about one order, `age` seconds ago. `thumb` is their feedback on the last turn."""

    order: int
    user: str
    version: str
    age: float
    turns: list[Turn]
    thumb: str | None


class _Order(NamedTuple):
    number: int
    item: str
    price: int
    is_on_canary: bool
    is_in_outage: bool

    @property
    def record(self) -> str:
        return json.dumps({"order": self.number, "item": self.item, "price": self.price})


def two_weeks(count: int) -> Iterator[Visit]:
    """Yields the same visits on every run, evenly spaced and oldest first."""
    rng = random.Random(1)
    for number in range(count):
        age = 2 * WEEK * (1 - (number + 0.5) / count)
        is_on_canary = age < CANARY_DAYS * DAY and rng.random() < CANARY_SHARE
        order = _Order(
            10_000 + number, rng.choice(_ITEMS), rng.randrange(15, 120), is_on_canary, age < OUTAGE_DAYS * DAY
        )
        if rng.random() < _CONVERSATION_SHARE:
            turns = [
                _tracking(rng, order),
                _returns(rng, order)._replace(request="I picked the wrong colour. How long do I have to send it back?"),
                _refunds(rng, order)._replace(request="I would rather not wait for it at all. Please refund it now."),
            ]
        else:
            features: list[Callable[[random.Random, _Order], Turn]] = [_tracking, _refunds, _returns]
            turns = [rng.choices(features, (40, 35, 25))[0](rng, order)]
        thumb, chance = ("down", 0.2) if turns[-1].complaint else ("up", 0.04)
        user, version = f"customer-{rng.randrange(count)}", CANARY if is_on_canary else STABLE
        yield Visit(order.number, user, version, age, turns, thumb if rng.random() < chance else None)


def _tracking(rng: random.Random, order: _Order) -> Turn:
    day, item = rng.choice(_DAYS), order.item
    request = rng.choice([f"Where is order {order.number}?", f"When will my {item} come? It is order {order.number}."])
    found = json.dumps({"order": order.number, "item": item, "arrives": day})
    turn = Turn("tracking", request, "track_parcel", found, f"Your {item} arrives on {day}.")
    if rng.random() < (0.4 if order.is_in_outage else 0.03):
        turn = turn._replace(result="Error: the carrier's service timed out")
        if rng.random() < 0.65:
            return turn._replace(complaint=f"I stayed home on {day} and nothing came.")
        return turn._replace(answer="Sorry, I cannot track parcels just now.", complaint="So where is it?")
    if rng.random() < 0.07:
        return turn._replace(answer=f"Your {item} should be with you soon.", complaint="Soon is not a date.")
    return turn


def _refunds(rng: random.Random, order: _Order) -> Turn:
    request = (
        f"My {order.item} {rng.choice(['arrived broken', 'is the wrong one'])}. Please refund order {order.number}."
    )
    issued = json.dumps({"refund": "issued", "amount": order.price})
    turn = Turn("refunds", request, "issue_refund", issued, f"I have refunded ${order.price} for your {order.item}.")
    if rng.random() < (0.85 if order.is_on_canary else 0.02):
        return turn._replace(tool="find_order", result=order.record, complaint="There is no refund on my card.")
    return turn


def _returns(rng: random.Random, order: _Order) -> Turn:
    request = f"How long do I have to return the {order.item} from order {order.number}?"
    turn = Turn(
        "returns", request, "read_policy", '{"return_days": 30}', f"You have 30 days to return your {order.item}."
    )
    if rng.random() < (0.5 if order.is_on_canary else 0.06):
        answer = f"You have {rng.choice([14, 60, 90])} days to return your {order.item}."
        return turn._replace(tool="find_order", result=order.record, answer=answer, complaint="Your site says 30 days.")
    # A right answer can displease too, which is where users and the judge disagree.
    return turn._replace(complaint=_GRUMBLES[order.number % len(_GRUMBLES)]) if rng.random() < 0.15 else turn
