"""Trains a distilled judge, and accepts it only where held-out traces show that it is right."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.calibration import distilled as store
from judgecore.store.calibration.distilled import DistilledEntry, DistilledModel
from judgecore.store.database import Database
from judgestats.agreement import share_of
from judgestats.estimates import Interval
from rubrics.rubric import Rubric
from worker.judging.distilled.examples import TrainingExample, TrainingExamples, gather
from worker.judging.distilled.judge import LabelPrediction, Predictor, feature_value, is_audited, may_answer
from worker.judging.distilled.review import retire

_FEWEST_EXAMPLES = 300
_FEWEST_AUDITED = 100
_FEWEST_OF_A_LABEL = 30
_MOST_WRONG = 0.05
_MOST_MISSED = 0.2
_LEAST_ANSWERED = 0.1
_HELD_OUT = 0.4
_FOLDS = 3
_THRESHOLDS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# A threshold that only just passes on the training traces would fail on the held-out ones half the time.
_MARGIN = 4
_MOST_FEATURES = 30_000
# A rarer feature teaches little, and could be one person's name.
_FEWEST_OCCURRENCES = 5
_UNFAMILIAR_SHARE = 0.02

_Predictions = Sequence[tuple[TrainingExample, LabelPrediction]]


class LabelAccuracy(NamedTuple):
    """On held-out traces, `share` of the traffic was given this label, and `wrong` is the error rate within it."""

    label: str
    threshold: float | None
    share: float
    wrong: Interval | None
    tolerance: float

    @property
    def proven(self) -> bool:
        return self.wrong is not None and self.wrong.high <= self.tolerance


@dataclass(frozen=True)
class Distillation:
    rubric: str
    lessons: int
    by_people: int
    refusal: str | None = None
    name: str | None = None
    answers: list[LabelAccuracy] = field(default_factory=list)

    @property
    def answered(self) -> float:
        return sum(answers.share for answers in self.answers if answers.proven)

    def record(self) -> dict[str, Any]:
        labels = [
            answers._asdict() | {"wrong": answers.wrong and answers.wrong._asdict(), "proven": answers.proven}
            for answers in self.answers
        ]
        return vars(self) | {"accepted": not self.refusal, "answered": self.answered, "answers": labels}


def run_distillation(database: Database, settings: Settings, rubric: Rubric, now: float) -> Distillation:
    """An accepted judge replaces the rubric's earlier one. A refusal changes nothing."""
    if rubric.kind not in ("pass_fail", "levels"):
        raise UserError(f"{rubric.name} is a {rubric.kind} rubric. Only pass/fail and levels can be distilled.")
    if not is_audited(settings.judges):
        raise UserError("A distilled judge must stay under audit. Set judges.strong, and a review_share above 0.")
    gathered = gather(database, rubric)
    result = Distillation(rubric.name, len(gathered.examples), gathered.by_people)
    if missing := _missing_data(gathered):
        return replace(result, refusal=missing)

    model, answers = _train(gathered.examples)
    result = replace(result, answers=answers)
    if result.answered < _LEAST_ANSWERED:
        return replace(
            result,
            refusal=f"Held-out traces show it to be right on {result.answered:.0%} of the traffic, "
            f"and it needs {_LEAST_ANSWERED:.0%}. More verdicts may help; many rubrics need a language model.",
        )
    name = f"distilled-{hashlib.blake2b(orjson.dumps([rubric.name, model, now]), digest_size=4).hexdigest()}"
    tolerances = {each.label: each.tolerance for each in answers if each.proven}
    with database.write() as connection:
        if earlier := store.entries(connection).get(rubric.name):
            retire(connection, settings, earlier, now)
        store.save(connection, DistilledEntry(rubric.name, rubric.version, name, tolerances), model)
    return replace(result, name=name)


def _missing_data(gathered: TrainingExamples) -> str | None:
    # Copies of one trace, or turns of one conversation, are one piece of evidence.
    distinct = Counter(label for label, _ in {(each.label, each.group) for each in gathered.examples if each.weight})
    if distinct.total() < _FEWEST_EXAMPLES:
        return f"It needs {_FEWEST_EXAMPLES} distinct traces with a strong verdict, and there are {distinct.total()}."
    if gathered.unescalated and gathered.audited < _FEWEST_AUDITED:
        return f"It needs {_FEWEST_AUDITED} audited traces, and there are {gathered.audited}."
    if sum(count >= _FEWEST_OF_A_LABEL for count in distinct.values()) < 2:
        return f"It needs {_FEWEST_OF_A_LABEL} traces each of two labels, and nearly all have the same one."
    return None


def _train(examples: Sequence[TrainingExample]) -> tuple[DistilledModel, list[LabelAccuracy]]:
    """Thresholds are chosen by cross-validation inside the training traces, and the held-out ones are used once."""
    training = [example for example in examples if example.group >= _HELD_OUT]
    validation: list[tuple[TrainingExample, LabelPrediction]] = []
    for fold in range(_FOLDS):
        rest = [example for example in training if _fold(example) != fold]
        validation += _predict(_fit(rest), [example for example in training if _fold(example) == fold])
    least_familiar = float(np.quantile([prediction.familiar for _, prediction in validation], _UNFAMILIAR_SHARE))
    model = replace(_fit(training), least_familiar=least_familiar)
    test = _predict(model, [example for example in examples if example.group < _HELD_OUT])

    answers = []
    for label in model.labels:
        tolerance = _tolerance(examples, label)
        tried = (_accuracy(model, validation, label, threshold, tolerance) for threshold in _THRESHOLDS)
        chosen = next((each for each in tried if each.wrong and each.wrong.value * _MARGIN <= tolerance), None)
        answers.append(_accuracy(model, test, label, chosen.threshold if chosen else None, tolerance))
    thresholds = {each.label: each.threshold for each in answers if each.proven and each.threshold}
    return replace(model, thresholds=thresholds), answers


def _fold(example: TrainingExample) -> int:
    return int((example.group - _HELD_OUT) / (1 - _HELD_OUT) * _FOLDS)


def _tolerance(examples: Sequence[TrainingExample], label: str) -> float:
    """Where 96% of traces pass, a judge that passes them all is 96% right and has missed every failure."""
    others = sum(example.weight for example in examples if example.label != label)
    these = sum(example.weight for example in examples if example.label == label)
    return min(_MOST_WRONG, _MOST_MISSED * others / these) if these else 0.0


def _predict(model: DistilledModel, examples: Sequence[TrainingExample]) -> _Predictions:
    predictor = Predictor(model)
    return [(example, predictor.predict(example.features)) for example in examples if example.weight]


def _accuracy(
    model: DistilledModel, predictions: _Predictions, label: str, threshold: float | None, tolerance: float
) -> LabelAccuracy:
    limited = replace(model, thresholds={label: threshold} if threshold else {})
    given = [example for example, prediction in predictions if may_answer(limited, prediction)]
    # Related traces are right or wrong together, so they count as one trial with their joint weight.
    weights: dict[tuple[float, bool], float] = defaultdict(float)
    for example in given:
        weights[example.group, example.label != label] += example.weight
    wrong = share_of(np.array([is_wrong for _, is_wrong in weights], bool), np.array(list(weights.values()), float))
    share = sum(example.weight for example in given) / sum(example.weight for example, _ in predictions)
    return LabelAccuracy(label, threshold, share, wrong, tolerance)


def _fit(examples: Sequence[TrainingExample]) -> DistilledModel:
    occurrences = Counter(chain.from_iterable(example.features for example in examples))
    features = sorted(
        feature for feature, count in occurrences.most_common(_MOST_FEATURES) if count >= _FEWEST_OCCURRENCES
    )
    column = {feature: index for index, feature in enumerate(features)}
    rows = [
        np.array([column[feature] for feature in each.features if feature in column], np.int32) for each in examples
    ]
    sizes = [len(row) for row in rows]
    values = np.repeat([feature_value(example.features) for example in examples], sizes)
    matrix = csr_matrix((values, np.concatenate(rows), np.cumsum([0, *sizes])), (len(rows), len(features)))
    fitted = LogisticRegression(C=30, max_iter=1000).fit(matrix, [example.label for example in examples])
    weights, intercepts = fitted.coef_.round(4).tolist(), fitted.intercept_.tolist()
    if len(weights) == 1:
        # With two labels scikit-learn gives one row: the second label's odds against the first.
        weights, intercepts = [[0.0] * len(features), *weights], [0.0, *intercepts]
    return DistilledModel(fitted.classes_.tolist(), features, weights, intercepts, thresholds={}, least_familiar=0)
