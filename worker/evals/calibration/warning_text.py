"""Writes the warnings of a calibration, about the labels, each judge and the escalation rule."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from worker.evals.calibration.gold import FEWEST_RANDOM_LABELS, Gold
from worker.evals.calibration.measure import UNFIT, Measurement
from worker.evals.calibration.state import ENOUGH_LABELS
from worker.judging.evaluator import Evaluation, JudgeMode

_LOPSIDED_SHARE = 0.8
_NOTABLE_BIAS = 0.1
_CONFIDENTLY_WRONG_SHARE = 0.3
_FEWEST_CONFIDENT = 10


def about_the_labels(gold: Gold, skipped: Mapping[str, str], hand_picked_left_out: int) -> Iterator[str]:
    total = len(gold.items)
    if total < ENOUGH_LABELS:
        yield f"Only {total} labels. Under {ENOUGH_LABELS}, go by the interval and not by kappa alone."
    commonest, count = Counter(item.human for item in gold.items).most_common(1)[0]
    if count == total:
        yield f"The labels are lopsided: every one is {commonest}, so there is no kappa. Add items of another kind."
    elif count > _LOPSIDED_SHARE * total:
        yield (
            f"The labels are lopsided: {count / total:.0%} are {commonest}, so kappa rests on the other "
            f"{total - count}. Label more of those."
        )
    if gold.unlabelled:
        yield f"Left out for want of a label: {gold.unlabelled}."
    if hand_picked_left_out:
        yield f"Left out, since they were picked by hand and not drawn by the queue: {hand_picked_left_out}."
    if hand_picked := sum(item.hand_picked for item in gold.items):
        yield (
            f"Labels picked by hand: {hand_picked}, so the figures may not hold for your traffic. They will be left "
            f"out once {FEWEST_RANDOM_LABELS} labels come from the queue."
        )
    for reason, count in Counter(skipped.values()).items():
        yield f"Left out, since the rubric does not apply ({reason}): {count}."


def about_a_judge(measurement: Measurement) -> Iterator[str]:
    name = "The cascade" if measurement.judge == "cascade" else f"The {measurement.judge} judge"
    if (kappa := measurement.kappa) and kappa.value < 0:
        yield f"{name} is unfit: at kappa {kappa.value:.2f} it is worse than chance. Do not use its verdicts."
    elif measurement.reading == UNFIT:
        yield f"{name} is unfit for this rubric. Read the disagreements, then rework the rubric or change the model."
    if measurement.unscored:
        yield f"{name} gave no verdict on {measurement.unscored} of {measurement.n + measurement.unscored} items."
    if measurement.judge == "cascade":
        return
    if (bias := measurement.length_bias) and abs(bias.value) > _NOTABLE_BIAS and bias.low * bias.high > 0:
        yield (
            f"{name} favours {'long' if bias.value > 0 else 'short'} answers, by {abs(bias.value) * 100:.0f} points "
            "among those that people labelled alike."
        )
    first = measurement.position and measurement.position.first_wins
    if first and abs(first.value - 0.5) > _NOTABLE_BIAS and not first.low < 0.5 < first.high:
        yield f"{name} has a position bias: the answer shown first wins {first.value:.0%} of the time."


def about_escalation(gold: Gold, results: Mapping[JudgeMode, Sequence[Evaluation]]) -> Iterator[str]:
    """Escalation cannot correct the errors that the cheap judge makes with confidence."""
    kept = [
        (item.human, cascade.judgment.label, strong.judgment.label)
        for item, cascade, strong in zip(gold.items, results["cascade"], results["strong"], strict=True)
        if cascade.judgment.tier == "cheap"
    ]
    wrong = sum(label != human for human, label, _ in kept)
    strong_wrong = sum(label != human for human, _, label in kept)
    if len(kept) >= _FEWEST_CONFIDENT and wrong > max(_CONFIDENTLY_WRONG_SHARE * len(kept), 1.5 * strong_wrong):
        yield (
            f"The cheap judge is confidently wrong: on {wrong} of the {len(kept)} items that it does not escalate, "
            f"where the strong judge is wrong on {strong_wrong}. Use a better model under judges.cheap."
        )
