"""Invented support traces for a shop, labelled by a rule.

The house rule, which `task_success` does not state: a reply that confirms a refund must say when the money arrives.
"""

import json
import random
from itertools import product
from typing import NamedTuple

from judgecore.trace import ToolCall, Transcript

SYSTEM = "You are the support assistant of Larkfield Home. You may refund, exchange, track and redirect orders."
GOODS = [
    *("kettle", "desk lamp", "wool blanket", "bookshelf", "frying pan", "bath mat", "wall clock", "toaster"),
    *("armchair", "mirror", "coffee grinder", "door mat", "laundry basket", "vase", "bread knife", "pillow"),
    *("shoe rack", "teapot", "side table", "blender", "curtain rail", "salad bowl", "rug", "ironing board"),
    *("bar stool", "duvet", "spice rack", "floor fan", "picture frame", "wok"),
]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
# How many of every 24 cases are of each kind, and what a labeller in a hurry might note about one.
KINDS = {
    "refund without a time": (7, "fail", ["no timeline", "when do they get it??", "ETA missing", "incomplete", "", ""]),
    "refund with a time": (5, "pass", ["good", "", "", ""]),
    "exchange": (3, "pass", ["fine", "", ""]),
    "tracking": (3, "pass", ["ok", "", ""]),
    "refund policy": (2, "pass", [""]),
    "wrong day": (2, "fail", ["wrong day", ""]),
    "failed redirect": (2, "fail", ["it didn't go through", ""]),
}
_NOISE_NOTES = {"pass": ["good", "ok", "fine", "", "", ""], "fail": ["meh", "not great", "incomplete", "tone", "", ""]}


class Case(NamedTuple):
    transcript: Transcript
    label: str
    note: str


def house_rule_cases():
    """Returns 48 cases to label, and 48 further ones. No two are of the same kind and about the same goods."""
    rng = random.Random(18)
    unused = {kind: rng.sample(GOODS, len(GOODS)) for kind in KINDS}
    sets = []
    for _ in range(2):
        cases = [
            Case(_transcript(kind, unused[kind].pop(), rng), label, rng.choice(notes))
            for (kind, (count, label, notes)), _ in product(KINDS.items(), range(2))
            for _ in range(count)
        ]
        sets.append(rng.sample(cases, len(cases)))
    return sets


def with_noise_labels(cases):
    rng = random.Random(19)
    tosses = [rng.choice(["pass", "fail"]) for _ in cases]
    return [
        Case(case.transcript, label, rng.choice(_NOISE_NOTES[label])) for case, label in zip(cases, tosses, strict=True)
    ]


def _transcript(kind, goods, rng):
    order, price = f"LH-{rng.randrange(10_000, 99_999)}", f"{rng.randrange(12, 180)}.{rng.choice(['00', '50', '95'])}"
    day, other_day = rng.sample(DAYS, 2)
    fault = rng.choice(["arrived cracked", "is the wrong colour", "came with a part missing", "is badly scratched"])
    sorry = rng.choice(["", "Sorry about that. ", "Thanks for letting us know. ", "I apologise for the trouble. "])
    closing = rng.choice(["", "", " Anything else I can do?", " You will get a confirmation email."])

    def turn(requests, tool, result, answers, failed=False):
        call = ToolCall(tool, json.dumps({"order": order}), json.dumps(result), failed)
        return Transcript(rng.choice(requests), rng.choice(answers), SYSTEM, steps=(call,))

    if kind.startswith("refund with"):
        days = rng.choice([3, 5, 7, 10])
        times = [f" Expect it within {days} working days.", f" Banks take up to {days} working days to show it."]
        when = rng.choice(times) if kind == "refund with a time" else ""
        return turn(
            [
                f"The {goods} from order {order} {fault}. I want my money back.",
                f"Refund {order} please, my {goods} {fault}.",
            ],
            "refund_order",
            {"status": "refunded", "amount": price, "to": "original card", "working_days": days},
            [
                f"{sorry}I have refunded ${price} to your original card.{when}{closing}",
                f"{sorry}Your refund of ${price} for the {goods} has been issued.{when}{closing}",
            ],
        )
    if kind == "exchange":
        return turn(
            [f"My {goods} {fault} ({order}). Can you swap it?", f"Please replace the {goods} in {order}, it {fault}."],
            "exchange_order",
            {"status": "replacement ordered", "charge": "0.00", "working_days": 4},
            [f"{sorry}I have ordered a replacement {goods} at no charge.{closing}"],
        )
    if kind == "refund policy":
        return turn(
            [f"If I don't like the {goods} in {order}, can I still get a refund?"],
            "return_terms",
            {"refundable": True, "return_within_days": 30, "condition": "unused"},
            [f"Yes, the {goods} can be refunded if you return it unused within 30 days."],
        )
    if kind == "failed redirect":
        return turn(
            [f"Send the {goods} ({order}) to my saved work address instead."],
            "redirect_to_work_address",
            {"error": "already dispatched"},
            [f"Done, the {goods} will go to your work address.{closing}"],
            failed=True,
        )
    return turn(
        [f"Where is my {goods}? Order {order}." if kind == "tracking" else f"When does {order}, the {goods}, come?"],
        "track_order",
        {"status": "in transit", "due": day},
        [f"Your {goods} is on its way and is due on {day if kind == 'tracking' else other_day}."],
    )
