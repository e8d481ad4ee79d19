"""Loads and runs a distilled judge. Every worker imports this, so it uses neither scikit-learn nor NumPy."""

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
from rubrics.checks.emptiness import is_empty_answer
from rubrics.rubric import Rubric
from worker.judging.distilled.features import features_of
from worker.judging.escalation import review_share


class LabelPrediction(NamedTuple):
    """`familiar` is the share of the trace's features that the model knows."""

    label: str
    probability: float
    familiar: float


class Predictor:
    def __init__(self, model: DistilledModel) -> None:
        self.model = model
        self._weights = dict(zip(model.features, zip(*model.weights, strict=True), strict=True))

    def predict(self, features: Collection[int]) -> LabelPrediction:
        known = [weights for feature in features if (weights := self._weights.get(feature))]
        scale = feature_value(features)
        logits = [
            intercept + scale * sum(weights[row] for weights in known)
            for row, intercept in enumerate(self.model.intercepts)
        ]
        best = max(logits)
        probability = 1 / sum(math.exp(logit - best) for logit in logits)
        return LabelPrediction(self.model.labels[logits.index(best)], probability, len(known) / len(features))


def may_answer(model: DistilledModel, prediction: LabelPrediction) -> bool:
    return (
        prediction.probability >= model.thresholds.get(prediction.label, math.inf)
        and prediction.familiar >= model.least_familiar
    )


def feature_value(features: Collection[int]) -> float:
    """Gives every trace a vector of length one, so that length alone does not raise the confidence."""
    return 1 / math.sqrt(len(features))


class DistilledJudge(NamedTuple):
    name: str
    rubric: Rubric
    predictor: Predictor

    def judgment(self, transcript: Transcript) -> Judgment | None:
        """Returns None where the model is not sure enough, and the cheap judge must answer."""
        if is_empty_answer(transcript.answer):
            return None
        prediction = self.predictor.predict(features_of(transcript))
        if not may_answer(self.predictor.model, prediction):
            return None
        score, passed, _ = self.rubric.grades[prediction.label]
        return Judgment(
            "cheap", self.name, prediction.label, score, passed, confidence=prediction.probability, flags=("distilled",)
        )


def is_audited(judges: Judges) -> bool:
    return bool(judges.strong and review_share(judges.escalate, math.inf))


def load_distilled(database: Database, rubric: Rubric, judges: Judges) -> DistilledJudge | None:
    """Returns this rubric version's accepted judge, provided that the strong tier audits it."""
    with database.read() as connection:
        entry = store.entries(connection).get(rubric.name)
    if not entry or entry.withdrawn_at or entry.rubric_version != rubric.version or not is_audited(judges):
        return None
    predictor = _predictor(database, entry.name)
    return DistilledJudge(entry.name, rubric, predictor) if predictor else None


@lru_cache(maxsize=16)
def _predictor(database: Database, name: str) -> Predictor | None:
    with database.read() as connection:
        model = store.model_named(connection, name)
    return Predictor(model) if model else None
