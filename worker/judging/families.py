"""Chooses judges from another model family than the one being judged, since a model favours its own family."""

import re
from collections.abc import Sequence
from functools import lru_cache

from judgecore.settings.judges import JudgeModel

# The order matters: a model distilled from another carries both names, and its own maker must match first.
_FAMILIES = {
    "deepseek": r"deepseek",
    "anthropic": r"claude|anthropic|haiku|sonnet|opus",
    "google": r"gemini|gemma|palm|bison",
    "meta": r"(?:code|meta)?llama",
    "mistral": r"(?:mi[sx]|minis|magis|codes|devs|pix)tral",
    "alibaba": r"qwen|qwq",
    "xai": r"grok",
    "cohere": r"cohere|command",
    "amazon": r"nova|titan",
    "microsoft": r"phi",
    "moonshot": r"kimi",
    "openai": r"(?:chat)?gpt|o\d|codex|davinci",
}
_PATTERNS = {family: re.compile(rf"(?<![a-z])(?:{words})(?![a-z])") for family, words in _FAMILIES.items()}


@lru_cache(maxsize=1024)
def family_of(model: str) -> str:
    """Returns the model's maker, whoever serves it. For an unknown model, it is the first word of the name."""
    # What stands before a slash is the route, such as openai/ for any compatible server.
    name = model.lower().rpartition("/")[2]
    known = (family for family, pattern in _PATTERNS.items() if pattern.search(name))
    return next(known, None) or re.split(r"[^a-z]", name)[0] or name


def is_related(judge: JudgeModel, generating_model: str | None) -> bool:
    if not generating_model:
        return False
    return generating_model == judge.model or family_of(judge.family or judge.model) == family_of(generating_model)


def choose_judges(candidates: Sequence[JudgeModel], generating_model: str | None, count: int) -> list[JudgeModel]:
    """Returns the first `count` candidates, taking those of another family before any of the same."""
    return sorted(candidates, key=lambda judge: is_related(judge, generating_model))[:count]
