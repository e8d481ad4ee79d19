"""Serves the labelling pages. They load no verdict, so that the judge cannot influence the person."""

import random
import time
from contextlib import suppress

import orjson
from aiohttp import web

from judgecore.errors import UserError
from judgecore.store.calibration import label_queue, labels
from judgecore.trace import Sample
from rubrics.rubric import Rubric
from tracejudge.console.page_request import NotFound, PageRequest, threaded
from tracejudge.console.transcript import as_judged
from tracejudge.queries.gold_set import gold_records
from worker.reporting.rates import rubrics_in_use

LONGEST_NOTE = 2000
# Any of the first few may come next, so that two people at work together seldom get the same trace.
_HEAD_OF_QUEUE = 10


def choose_rubric(request: PageRequest) -> web.Response:
    with request.database.read() as connection:
        rubrics = rubrics_in_use(connection, request.config) or request.config.rubrics
        counts = {name: labels.count(connection, name) for name in rubrics}
    return request.page("labelling_start.html", rubrics=rubrics, counts=counts, goal=label_queue.GOLD_SET_SIZE)


def next_trace(request: PageRequest) -> web.Response:
    rubric = _rubric(request)
    with request.database.read() as connection:
        offers = label_queue.next_offers(connection, rubric.name, rubric.version, _HEAD_OF_QUEUE)
    return _form(request, rubric, *random.choice(offers)) if offers else _form(request, rubric, None)


def chosen_trace(request: PageRequest) -> web.Response:
    return _form(request, _rubric(request), request.http.match_info["trace_id"])


def _form(request: PageRequest, rubric: Rubric, trace_id: str | None, probability: float | None = None) -> web.Response:
    with request.database.read() as connection:
        counts = labels.count(connection, rubric.name)
        sample = labels.sample_of(connection, trace_id) if trace_id else None
        given = labels.of_trace(connection, trace_id).get(rubric.name) if trace_id else None
        latest = labels.of_trace(connection, request.fields.get("after", "")).get(rubric.name)
    if trace_id:
        sample = _checked(sample, rubric)
    return request.page(
        "labelling.html",
        rubric=rubric,
        trace_id=trace_id,
        shown=sample and as_judged(sample.trace.transcript, rubric, request.config.settings.judges),
        probability=probability,
        given=given,
        latest=latest,
        counts=counts,
        goal=label_queue.GOLD_SET_SIZE,
        longest_note=LONGEST_NOTE,
    )


def save_label(request: PageRequest) -> web.Response:
    rubric, trace_id = _rubric(request), request.http.match_info["trace_id"]
    label = _posted_label(request, rubric, trace_id)
    with request.database.write() as connection:
        labels.save(connection, label, _checked(labels.sample_of(connection, trace_id), rubric))
    if request.fields.get("back") == "verdict":
        return request.redirect(f"verdicts/{trace_id}", rubric=rubric.name)
    return request.redirect(f"labelling/{rubric.name}", after=trace_id)


def _checked(sample: Sample | None, rubric: Rubric) -> Sample:
    if not sample:
        raise NotFound(
            f"This {rubric.scope} cannot be labelled: its transcript has expired or been erased, or was never stored."
        )
    if sample.scope != rubric.scope:
        raise UserError(f"This is a {sample.scope}, and {rubric.name} is a rubric for {rubric.scope}s.")
    return sample


def _posted_label(request: PageRequest, rubric: Rubric, trace_id: str) -> labels.Label:
    """An empty label means that the person could not tell."""
    name, note = request.fields.get("label"), request.fields.get("note", "")
    grade = rubric.grades.get(name or "")
    if not grade and name != "":
        raise UserError(f"The labels of {rubric.name} are {', '.join(rubric.grades)}. Reload the page and choose one.")
    if len(note) > LONGEST_NOTE:
        raise UserError(f"A note can be at most {LONGEST_NOTE:,} characters long. Go back and shorten it.")
    score, passed = (grade.score, grade.passed) if grade else (None, None)
    probability = _probability(request.fields["offered"]) if request.fields.get("offered") else None
    return labels.Label(
        trace_id, rubric.name, rubric.version, name or None, score, passed, note, time.time(), probability
    )


def _probability(text: str) -> float:
    with suppress(ValueError):
        if label_queue.LEAST_PROBABILITY <= float(text) <= 1:
            return float(text)
    raise UserError("This form is damaged: `offered` is not a probability that the queue gives. Reload the page.")


def gold_file(request: PageRequest) -> web.Response:
    rubric = _rubric(request)
    with request.database.read() as connection:
        lines = [orjson.dumps(record) + b"\n" for record in gold_records(connection, rubric.name)]
    disposition = {"Content-Disposition": f'attachment; filename="{rubric.name}-gold.jsonl"'}
    return web.Response(body=b"".join(lines), content_type="application/jsonl", headers=disposition)


def _rubric(request: PageRequest) -> Rubric:
    rubrics = request.config.rubrics
    if rubric := rubrics.get(request.http.match_info["rubric"]):
        return rubric
    raise NotFound(f"No rubric of that name is in use. Those under `rubrics` are {', '.join(rubrics)}.")


_SUBJECT = "/labelling/{rubric}/{trace_id:[0-9a-fA-F]{32}}"
ROUTES = [
    web.get("/labelling", threaded(choose_rubric)),
    web.get("/labelling/{rubric}", threaded(next_trace)),
    web.get("/labelling/{rubric}/gold.jsonl", threaded(gold_file)),
    web.get(_SUBJECT, threaded(chosen_trace)),
    web.post(_SUBJECT, threaded(save_label)),
]
