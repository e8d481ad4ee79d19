"""Loopback judges for the commands that judge a data set: scripted ones, and replays of recorded real ones."""

import json
import re

from judgecore.masking import Masker
from judgecore.settings.privacy import Privacy
from tracejudge.demo.simulated_provider import Answer

_BLOCK = re.compile(r"<trace:(\w+)>\n(.*?)\n</trace:\1>", re.DOTALL)
_PLACEHOLDER_KEY = re.compile(r":[0-9a-f]{8}\]")
_MASKER = Masker(Privacy(), b"")


def shown(call):
    """The text of the prompt's blocks, by tag."""
    return dict(_BLOCK.findall(call.user))


def reply(verdict, confidence=1.0, justification="As recorded."):
    """Every reply is billed alike, so that the ratio of two judges' costs is the ratio of their prices."""
    content = {"justification": justification, "verdict": verdict, "confidence": confidence}
    return Answer(content if verdict else "No usable verdict.", input_tokens=500, output_tokens=20)


def two_tiers(provider, cheap="cheap", strong="strong", **others):
    """The `judges` section, at a price ratio of 20 to 1."""
    return {
        "cheap": [provider.judge("openai", cheap, price={"input": 0.1, "output": 0.5})],
        "strong": [provider.judge("openai", strong, price={"input": 2, "output": 10})] if strong else [],
    } | others


def recorded(shared_data, *names):
    files = (shared_data / "labels" / f"{name}.jsonl" for name in names)
    return [json.loads(line) for file in files for line in file.read_text().split("\n") if line]


def _key(*texts):
    """The same for a recorded text and for what a judge is shown of it, whatever the deployment's masking key."""
    return tuple(_PLACEHOLDER_KEY.sub("]", _MASKER.text(text)) for text in texts)


def replay_answers(rows):
    """A judge that recorded a probability is as confident as that."""
    by_text = {_key(row["input"], row["output"]): row for row in rows}

    def respond(call):
        blocks = shown(call)
        score = by_text[_key(blocks["request"], blocks["answer"])]["recorded"][call.model]
        return reply(None) if score is None else reply("pass" if score > 0.5 else "fail", max(score, 1 - score))

    return respond


def replay_pairs(rows):
    by_text = {}
    for row in rows:
        by_text[_key(row["input"], row["output_a"], row["output_b"])] = row, "ab"
        by_text[_key(row["input"], row["output_b"], row["output_a"])] = row, "ba"

    def respond(call):
        blocks = shown(call)
        row, order = by_text[_key(blocks["request"], blocks["first_answer"], blocks["second_answer"])]
        winner = row["recorded"][call.model][order]
        return reply({order[0]: "first", order[1]: "second", "tie": "tie"}.get(winner))

    return respond
