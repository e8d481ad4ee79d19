"""The distilled judge at work. It runs in every worker, so it needs neither scikit-learn nor NumPy."""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from judgecore.settings.judges import Judges
from judgecore.store.calibration import distilled as store
from judgecore.store.calibration.distilled import DistilledModel
from judgecore.store.database import Database
from judgecore.trace import Transcript
from judgecore.verdict import Judgment
from rubrics.checks.emptiness import says_nothing
from rubrics.rubric import Rubric
from worker.judging.distilled.features import features_of


class Guess(NamedTuple):
    """`familiar` is the share of the trace's features that the model knows."""

    label: str
    probability: float
    familiar: float


class Predictor:
    def __init__(self, model: DistilledModel) -> None:
        self.model = model
        self._weights = dict(zip(model.features, zip(*model.weights, strict=True), strict=True))

    def guess(self, features: Collection[int]) -> Guess:
        known = [weights for feature in features if (weights := self._weights.get(feature))]
        scale = feature_value(features)
        logits = [
            intercept + scale * sum(weights[row] for weights in known)
            for row, intercept in enumerate(self.model.intercepts)
        ]
        best = max(logits)
        probability = 1 / sum(math.exp(logit - best) for logit in logits)
        return Guess(self.model.labels[logits.index(best)], probability, len(known) / len(features))


def may_answer(model: DistilledModel, guess: Guess) -> bool:
    return guess.probability >= model.thresholds.get(guess.label, math.inf) and guess.familiar >= model.least_familiar


def feature_value(features: Collection[int]) -> float:
    """Gives every trace a vector of length one, so that a long trace is not a surer one."""
    return 1 / math.sqrt(len(features))


class Distilled(NamedTuple):
    name: str
    rubric: Rubric
    predictor: Predictor

    def judgment(self, transcript: Transcript) -> Judgment | None:
        """None where the cheap tier must answer."""
        if says_nothing(transcript.answer):
            return None
        guess = self.predictor.guess(features_of(transcript))
        if not may_answer(self.predictor.model, guess):
            return None
        score, passed, _ = self.rubric.grades[guess.label]
        return Judgment(
            "cheap", self.name, guess.label, score, passed, confidence=guess.probability, flags=("distilled",)
        )


def is_audited(judges: Judges) -> bool:
    return bool(judges.strong and judges.escalate.audit_share)


def load_distilled(database: Database, rubric: Rubric, judges: Judges) -> Distilled | None:
    """The accepted judge of this rubric version, if there is one and an audit to watch it."""
    with database.read() as connection:
        entry = store.entries(connection).get(rubric.name)
    if not entry or entry.withdrawn_at or entry.rubric_version != rubric.version or not is_audited(judges):
        return None
    predictor = _predictor(database, entry.name)
    return Distilled(entry.name, rubric, predictor) if predictor else None


@lru_cache(maxsize=16)
def _predictor(database: Database, name: str) -> Predictor | None:
    with database.read() as connection:
        model = store.model_named(connection, name)
    return Predictor(model) if model else None
