"""Computes the hashes that identify judges and prompts in the database, which must hold no key or address."""

import hashlib
from typing import NamedTuple

import orjson

from judgecore.prompt import Prompt
from judgecore.settings.judges import JudgeModel


class Identity(NamedTuple):
    """`judge` hashes all that affects a reply. `breaker` hashes the model and key, which providers limit and block."""

    name: str
    judge: str
    breaker: str

    def digest(self, prompt: Prompt) -> str:
        return _digest(self.judge, prompt)


def identify(judge: JudgeModel) -> Identity:
    model = [judge.provider, judge.model, judge.address]
    # A cloud limits an account's use of a model in one place, whichever of its credentials a call carries.
    if judge.cloud:
        model += map(judge.cloud_setting, ("region", "project", "deployment"))
    key = "" if judge.cloud else judge.key
    return Identity(judge.name, _digest(model, judge.effort, judge.max_output_tokens), _digest(model, key))


def _digest(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:32]
