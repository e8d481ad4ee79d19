"""Loads a gold set, which is items with people's labels, from a file or from the console's labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from sqlalchemy import Connection

from judgecore.errors import UserError
from judgecore.store.calibration import labels as stored_labels
from judgecore.store.calibration.labels import PersonalLabel
from judgecore.store.database import Database
from rubrics.rubric import Rubric
from worker.evals.datasets import Dataset, DatasetItem, label_weight, read_items

_SPELLINGS = {
    "pass": ("passed", "yes", "y", "true", "1", "correct"),
    "fail": ("failed", "no", "n", "false", "0", "incorrect"),
    "a": ("output_a", "output a", "model_a", "first"),
    "b": ("output_b", "output b", "model_b", "second"),
    "tie": ("draw", "equal", "same"),
}
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
FEWEST_RANDOM_LABELS = 30


@dataclass(frozen=True)
class Scale:
    """`labels` is ordered worst first. A pair's winner is neither a pass nor a fail, so its `passes` is None."""

    labels: tuple[str, ...]
    scores: tuple[float, ...]
    passes: tuple[bool, ...] | None

    @property
    def ordered(self) -> bool:
        return self.passes is not None and len(self.labels) > 2

    def spelled(self, given: str, place: str) -> str:
        if given in self.labels:
            return given
        word = whole[1] if (whole := _WHOLE_NUMBER.fullmatch(given)) else given.casefold().removesuffix(".")
        for label in self.labels:
            if word == label.casefold() or (not self.ordered and word in _SPELLINGS.get(label, ())):
                return label
        raise UserError(
            f"{place}: {given[:40]!r} is not a label of this rubric. Use one of {', '.join(self.labels)}, "
            "or leave the cell empty to leave the row out."
        )


PAIRS = Scale(("b", "tie", "a"), (0.0, 0.5, 1.0), None)


class Gold(NamedTuple):
    """`unlabelled` counts the items that were left out because they have no label."""

    items: list[DatasetItem]
    scale: Scale
    unlabelled: int


class MaybeHandPicked(Protocol):
    @property
    def hand_picked(self) -> bool: ...


Item = TypeVar("Item", bound=MaybeHandPicked)


def representative(items: Sequence[Item]) -> list[Item]:
    """Leaves out the items that someone chose to label, which are no random sample and would bias every figure.

    They stay while the rest are too few to measure anything.
    """
    random = [item for item in items if not item.hand_picked]
    return random if len(random) >= FEWEST_RANDOM_LABELS else list(items)


def people_by_subject(connection: Connection, rubric: str) -> defaultdict[str, list[PersonalLabel]]:
    people = defaultdict(list)
    for each in stored_labels.by_people(connection, rubric):
        people[each.trace_id].append(each)
    return people


def first_two_opinions(people: Sequence[PersonalLabel]) -> list[PersonalLabel]:
    """Returns the answers by which people are compared on a subject, or none if fewer than two gave one.

    Those that the queue asked for come first. An answer without a name may be by the same person as another.
    """
    named = [each for each in people if each.labeller and each.label]
    return sorted(named, key=lambda each: each.offer_probability is None)[:2] if len(named) > 1 else []


def scale_of(rubric: Rubric) -> Scale:
    scores, passes, _ = zip(*rubric.grades.values(), strict=True)
    return Scale(tuple(rubric.grades), scores, passes)


def gold_from_file(dataset: Dataset, rubric: Rubric) -> Gold:
    scale = PAIRS if rubric.kind == "pairwise" else scale_of(rubric)
    items = read_items(dataset, pairs=scale is PAIRS)
    labelled = [
        replace(
            item,
            human=scale.spelled(item.human, item.place),
            annotators={number: scale.spelled(label, item.place) for number, label in item.annotators.items()},
        )
        for item in items
        if item.human
    ]
    if not labelled:
        raise UserError(
            f"{items[0].place} has no label, nor has any other row. "
            f"Add a column named `human` that holds one of {', '.join(scale.labels)}."
        )
    return Gold(labelled, scale, len(items) - len(labelled))


def gold_from_console(database: Database, rubric: Rubric) -> Gold:
    """A label still counts after the rubric is edited, if the rubric still has a label of that name."""
    with database.read() as connection:
        people = people_by_subject(connection, rubric.name)
        items = [
            DatasetItem(
                id=label.trace_id,
                place=f"trace {label.trace_id}",
                transcript=sample.trace.transcript,
                human=label.label or "",
                annotators={
                    number: each.label
                    for number, each in enumerate(first_two_opinions(people[label.trace_id]), 1)
                    if each.label in rubric.grades
                },
                note=label.note,
                weight=label_weight(sample.probability, label.offer_probability),
                trace_id=label.trace_id,
                hand_picked=label.offer_probability is None,
            )
            for label, sample in stored_labels.gold(connection, rubric.name)
        ]
    labelled = [item for item in items if item.human in rubric.grades]
    if not labelled:
        raise UserError(
            f"No trace has been labelled for {rubric.name}. Label some in the console, or give a gold file. "
            "To measure a draft against the labels of another rubric, run `tracejudge rubrics try FILE --against NAME`."
        )
    return Gold(labelled, scale_of(rubric), len(items) - len(labelled))
