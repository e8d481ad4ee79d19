"""Serves the pages on which labels are reviewed: agreement with the judge, and the list of past labels."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from judgecore.store.calibration import label_queue, labels
from judgecore.store.calibration.labels import PersonalLabel
from tracejudge.console.labels.labeller import labeller_of, requested_rubric
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.agreement import is_disputed, stored_agreement
from worker.evals.calibration.gold import FEWEST_RANDOM_LABELS, people_by_subject

_PAGE_SIZE = 25
# An empty filter matches everything, so these stand for an empty label and an empty name.
_CANNOT_TELL, _NO_NAME = "(can't tell)", "(no name)"


def agreement_page(request: PageRequest) -> web.Response:
    rubric = requested_rubric(request)
    with request.database.read() as connection:
        agreement = stored_agreement(connection, rubric, request.fields.get("version"), request.fields.get("judge"))
        paging = _paging(request, "agreement", agreement.disagreements, ["version", "judge"])
        requests = labels.requests_of(connection, rubric.name, [each.label.trace_id for each in paging["rows"]])
    return request.page(
        "labelling_agreement.html",
        rubric=rubric,
        labeller=labeller_of(request),
        agreement=agreement,
        requests=requests,
        fewest_random=FEWEST_RANDOM_LABELS,
        goal=label_queue.GOLD_SET_SIZE,
        **paging,
    )


def past_labels(request: PageRequest) -> web.Response:
    rubric = requested_rubric(request)
    wanted = {name: request.fields.get(name, "") for name in ("label", "by", "show", "q")}

    def matches(each: PersonalLabel) -> bool:
        return (
            wanted["label"] in ("", each.label or _CANNOT_TELL)
            and wanted["by"] in ("", each.labeller or _NO_NAME)
            and wanted["q"].casefold() in each.note.casefold()
        )

    with request.database.read() as connection:
        people = people_by_subject(connection, rubric.name)
        combined = [label for label in labels.combined(connection, rubric.name) if label.trace_id in people]
        found = [
            label
            for label in sorted(combined, key=lambda label: -people[label.trace_id][-1].labelled_at)
            if any(map(matches, people[label.trace_id]))
            and (wanted["show"] != "disputed" or is_disputed(people[label.trace_id]))
            and (wanted["show"] != "hand-picked" or label.offer_probability is None)
        ]
        paging = _paging(request, "labels", found, list(wanted))
        requests = labels.requests_of(connection, rubric.name, [label.trace_id for label in paging["rows"]])
    names = sorted({each.labeller for group in people.values() for each in group})
    return request.page(
        "labelling_past.html",
        rubric=rubric,
        labeller=labeller_of(request),
        people=people,
        requests=requests,
        wanted=wanted,
        label_choices={name: name for name in rubric.grades} | {_CANNOT_TELL: "can\u2019t tell"},
        name_choices={name or _NO_NAME: name or "No name" for name in names},
        is_disputed=is_disputed,
        **paging,
    )


def _paging(request: PageRequest, path: str, rows: Sequence[Any], filters: Sequence[str]) -> dict[str, Any]:
    """Returns one page of the rows, with what the template needs to link to the others and back to this one."""
    last = max(1, -(-len(rows) // _PAGE_SIZE))
    number = next((number for number in range(1, last) if str(number) == request.fields.get("page", "1")), last)
    kept = {name: request.fields[name] for name in filters if request.fields.get(name)}
    return {
        "rows": rows[(number - 1) * _PAGE_SIZE : number * _PAGE_SIZE],
        "total": len(rows),
        "page": number,
        "last_page": last,
        "page_address": lambda page: f"{path}?{urlencode(kept | {'page': page})}",
    }
