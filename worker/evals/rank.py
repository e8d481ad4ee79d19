"""Orders any number of variants by judging pairs of their answers to the same requests."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import comb
from typing import Any, NamedTuple

from judgecore.errors import UserError
from judgecore.prompt import total_usd
from judgecore.trace import Transcript
from judgestats.ranking import Match, cut_off, fit_bradley_terry, play_tournament
from worker.evals.compare import POINTS_FOR_B, require_pairwise
from worker.evals.dataset_judge import Choice, DatasetJudge
from worker.evals.datasets import Dataset, DatasetItem, cell_text, item_of, numbered_rows
from worker.judging.evaluator import Evaluation

MAX_VARIANTS = 500
_COLUMNS = ("input", "output", "variant")
# A data frame writes the id 7 as 7.0, and each variant's rows may have been saved by a different program.
_POINT_ZERO = re.compile(r"^(\d+)\.0$")


class RankedVariant(NamedTuple):
    """`score` is the chance of beating another of the variants, with a tie as half. `strength` is in log-odds.

    `rank` is one more than the number of variants shown to be better. `missing` counts the requests with no answer.
    """

    variant: str
    score: float
    low: float
    high: float
    rank: int
    tied_with: list[str]
    strength: float
    pairs: int
    missing: int


@dataclass(frozen=True)
class Ranking:
    """`variants` is best first. `order_decided` counts the pairs won by whichever answer was shown "first" or "second".

    `skipped` gives, by id, the reason why a request was left out.
    """

    rubric: str
    variants: list[RankedVariant]
    requests: int
    pairs: int
    possible_pairs: int
    unscored: int
    order_decided: Counter[str]
    skipped: dict[str, str]
    spent_usd: float | None

    def records(self) -> Iterator[dict[str, Any]]:
        """Yields what `--json` prints. Every line repeats the cost of the whole run."""
        return (variant._asdict() | {"spent_usd": self.spent_usd} for variant in self.variants)


def run_rank(dataset_judge: DatasetJudge, dataset: Dataset, choice: Choice) -> Ranking:
    require_pairwise(dataset_judge.rubric)
    dataset_judge, judge = dataset_judge.select_judge(choice)
    answers = _answers_by_request(dataset)
    names = _variant_names(answers)
    shared = [_shared_part(key, list(given.values())) for key, given in sorted(answers.items()) if len(given) > 1]
    if not shared:
        raise UserError("No two variants answered the same request. Give the answers to one request the same id.")
    requests, skipped = dataset_judge.applicable(shared)
    skipped |= {key: "only one variant answered it" for key, given in answers.items() if len(given) == 1}
    numbers = {name: number for number, name in enumerate(names)}
    present = [sorted(numbers[name] for name in answers[request.id]) for request in requests]
    if apart := cut_off([pair for variants in present for pair in pairwise(variants)], len(names)):
        raise UserError(
            f"{_listed(names, apart)} answered no request that the other variants answered. "
            "Check the spelling of the variants, and give the answers to one request the same id."
        )

    evaluations: list[Evaluation] = []
    costs: list[float | None] = []

    def item_for(match: Match) -> DatasetItem:
        request = requests[match.request]
        a, b = (answers[request.id][names[variant]].transcript.answer for variant in (match.a, match.b))
        transcript = replace(request.transcript, answer=a)
        return replace(request, id=f"{match.request}/{match.a}/{match.b}", transcript=transcript, output_b=b)

    def judge_round(drawn: list[Match]) -> list[Match]:
        results, spent_usd = dataset_judge.judge([item_for(match) for match in drawn], [judge])
        evaluations.extend(results[judge])
        costs.append(spent_usd)
        winners = zip(drawn, (result.judgment.label for result in results[judge]), strict=True)
        return [match._replace(points=1 - POINTS_FOR_B[winner]) for match, winner in winners if winner]

    matches = play_tournament(present, len(names), judge_round)
    if apart := cut_off([(match.a, match.b) for match in matches], len(names)):
        error = next((each.judgment.error for each in evaluations if each.judgment.error), None)
        cause = f"The judge's first error was {error}" if error else "Add more requests."
        raise UserError(f"Too few pairs were scored to place {_listed(names, apart)}. {cause}")
    positions = {("a", "b"): "first", ("b", "a"): "second"}
    return Ranking(
        dataset_judge.rubric.name,
        _ranked(names, matches, present),
        requests=len(requests),
        pairs=len(evaluations),
        possible_pairs=sum(comb(len(variants), 2) for variants in present),
        unscored=len(evaluations) - len(matches),
        order_decided=Counter(
            position for each in evaluations for labels, position in positions.items() if each.labels == labels
        ),
        skipped=skipped,
        spent_usd=total_usd(costs),
    )


def _answers_by_request(dataset: Dataset) -> dict[str, dict[str, DatasetItem]]:
    """Rows without an id belong together if they have the same input."""
    answers: dict[str, dict[str, DatasetItem]] = defaultdict(dict)
    for number, row in numbered_rows(dataset, _COLUMNS):
        item = item_of(row, number, _COLUMNS)
        if not (variant := cell_text(row.cells["variant"])):
            raise UserError(f"{row.place}: the variant is empty. Name the prompt or model that gave this answer.")
        given = answers[_POINT_ZERO.sub(r"\1", cell_text(row.cells.get("id"))) or cell_text(row.cells["input"])]
        if variant in given:
            raise UserError(
                f"{row.place}: {variant!r} already answered this request at {given[variant].place}. "
                "Remove one of the rows, or give each run of a request its own id."
            )
        first = next(iter(given.values()), item)
        if _asked(first.transcript) != _asked(item.transcript):
            raise UserError(f"{row.place}: the id is also that of {first.place}, which has another input. Change one.")
        given[variant] = item
    return answers


def _asked(transcript: Transcript) -> object:
    return transcript.request.split(), transcript.history


def _variant_names(answers: dict[str, dict[str, DatasetItem]]) -> list[str]:
    places = {name: item.place for given in answers.values() for name, item in given.items()}
    if len(places) == 1:
        raise UserError(f"Every row is of the variant {min(places)!r}. Add another variant's answers, or use `gate`.")
    if len(places) > MAX_VARIANTS:
        raise UserError(f"There are {len(places):,} variants, and the limit is {MAX_VARIANTS}. Rank them in groups.")
    spellings: dict[str, str] = {}
    for name, place in places.items():
        if (other := spellings.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise UserError(
                f"{place}: the variants {name!r} and {other!r} differ only in case or spacing. "
                "Spell them alike, or give one another name."
            )
    return sorted(places)


def _shared_part(key: str, answers: Sequence[DatasetItem]) -> DatasetItem:
    """Leaves out what differs between variants, since showing one variant's prompt or calls would favour it."""
    blank, first = Transcript(), answers[0]
    shared: dict[str, Any] = {}
    for name in vars(blank):
        values = {getattr(answer.transcript, name) for answer in answers}
        # People often fill these in on only one of a request's rows.
        values -= {getattr(blank, name)} if name in ("reference", "retrieved") else set()
        shared |= {name: values.pop()} if len(values) == 1 else {}
    transcript = replace(Transcript(**shared), request=min(answer.transcript.request for answer in answers))
    return DatasetItem(key, first.place, transcript, output_b="", trace_id=first.trace_id)


def _ranked(names: list[str], matches: list[Match], present: list[list[int]]) -> list[RankedVariant]:
    fit = fit_bradley_terry(matches, len(names))
    beats = fit.beats()
    order = sorted(range(len(names)), key=lambda variant: -round(float(fit.scores[variant]), 9))
    pairs = Counter(variant for match in matches for variant in (match.a, match.b))
    answered = Counter(variant for variants in present for variant in variants)
    return [
        RankedVariant(
            names[own],
            *fit.interval(own),
            rank=1 + int(beats[:, own].sum()),
            tied_with=[names[other] for other in order if not (other == own or beats[own, other] or beats[other, own])],
            strength=float(fit.strengths[own]),
            pairs=pairs[own],
            missing=len(present) - answered[own],
        )
        for own in order
    ]


def _listed(names: list[str], variants: list[int]) -> str:
    return ", ".join(repr(names[variant]) for variant in variants[:5]) + (" and others" if len(variants) > 5 else "")
