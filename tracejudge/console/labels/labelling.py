"""Serves the labelling queue and its form. They load no verdict, so that the judge cannot influence the person."""

import re
import time

import orjson
from aiohttp import web

from judgecore.errors import NotFound, UserError
from judgecore.store.calibration import label_queue, labels
from judgecore.trace import Sample
from rubrics.rubric import Rubric
from tracejudge.console.labels import label_review
from tracejudge.console.labels.labeller import labeller_of, posted_name, remember_labeller, requested_rubric
from tracejudge.console.page_request import PageRequest, threaded
from tracejudge.queries.gold_set import gold_records
from tracejudge.queries.verdicts.transcripts import whole_transcript
from worker.reporting.rates import rubrics_in_use

LONGEST_NOTE = 2000
# A form that was opened from one of these lists leads back to it, with its filters.
_LIST_ADDRESS = re.compile(r"(labels|agreement)(\?[\w=&%+.~-]*)?", re.ASCII)


def choose_rubric(request: PageRequest) -> web.Response:
    with request.database.read() as connection:
        rubrics = rubrics_in_use(connection, request.config) or request.config.rubrics
        counts = {name: labels.count(connection, name) for name in rubrics}
    return request.page("labelling_start.html", rubrics=rubrics, counts=counts, goal=label_queue.GOLD_SET_SIZE)


def next_trace(request: PageRequest) -> web.Response:
    """Sends the person to the subject's own address, so that Back and reload show the same subject."""
    rubric, labeller = requested_rubric(request), labeller_of(request)
    if not labeller:
        return ask_for_name(request)
    asked = label_queue.QueueRequest(rubric.name, rubric.version, labeller, time.time())
    if trace_id := label_queue.assign(request.database, asked):
        return request.redirect(f"labelling/{rubric.name}/{trace_id}", after=request.fields.get("after"))
    return _form(request, rubric, None)


def ask_for_name(request: PageRequest) -> web.Response:
    return request.page("labelling_name.html", rubric=requested_rubric(request), labeller=labeller_of(request))


def save_name(request: PageRequest) -> web.Response:
    return remember_labeller(request.redirect(f"labelling/{requested_rubric(request).name}"), posted_name(request))


def chosen_trace(request: PageRequest) -> web.Response:
    return _form(request, requested_rubric(request), request.http.match_info["trace_id"].lower())


def _form(request: PageRequest, rubric: Rubric, trace_id: str | None) -> web.Response:
    labeller = labeller_of(request)
    with request.database.read() as connection:

        def own_label(subject_id: str | None) -> labels.PersonalLabel | None:
            people = labels.by_people(connection, rubric.name, subject_id) if subject_id and labeller else []
            return next((each for each in people if each.labeller == labeller), None)

        counts = labels.count(connection, rubric.name)
        sample = _checked(labels.sample_of(connection, trace_id), rubric) if trace_id else None
        given, latest = own_label(trace_id), own_label(request.fields.get("after"))
    return request.page(
        "labelling.html",
        rubric=rubric,
        labeller=labeller,
        trace_id=trace_id,
        shown=sample and whole_transcript(sample.trace.transcript, rubric),
        given=given,
        latest=latest,
        counts=counts,
        goal=label_queue.GOLD_SET_SIZE,
        longest_note=LONGEST_NOTE,
    )


def save_label(request: PageRequest) -> web.Response:
    rubric, trace_id = requested_rubric(request), request.http.match_info["trace_id"].lower()
    labeller = posted_name(request)
    asked = label_queue.QueueRequest(rubric.name, rubric.version, labeller, time.time())
    with request.database.write() as connection:
        label = _posted_label(request, rubric, trace_id, label_queue.assigned_probability(connection, asked, trace_id))
        labels.save(connection, label, _checked(labels.sample_of(connection, trace_id), rubric), labeller)
    back = request.fields.get("back", "")
    if back == "verdict":
        response = request.redirect(f"verdicts/{trace_id}", rubric=rubric.name)
    elif _LIST_ADDRESS.fullmatch(back):
        response = request.redirect(f"labelling/{rubric.name}/{back}")
    else:
        response = request.redirect(f"labelling/{rubric.name}", after=trace_id)
    return response if labeller_of(request) else remember_labeller(response, labeller)


def _checked(sample: Sample | None, rubric: Rubric) -> Sample:
    if not sample:
        raise NotFound(
            f"This {rubric.scope} cannot be labelled: its transcript has expired or been erased, or was never stored."
        )
    if sample.scope != rubric.scope:
        raise UserError(f"This is a {sample.scope}, and {rubric.name} is a rubric for {rubric.scope}s.")
    return sample


def _posted_label(request: PageRequest, rubric: Rubric, trace_id: str, probability: float | None) -> labels.Label:
    """An empty label means that the person could not tell."""
    name, note = request.fields.get("label"), request.fields.get("note", "")
    grade = rubric.grades.get(name or "")
    if not grade and name != "":
        raise UserError(f"The labels of {rubric.name} are {', '.join(rubric.grades)}. Reload the page and choose one.")
    if len(note) > LONGEST_NOTE:
        raise UserError(f"A note can be at most {LONGEST_NOTE:,} characters long. Go back and shorten it.")
    score, passed = (grade.score, grade.passed) if grade else (None, None)
    return labels.Label(
        trace_id, rubric.name, rubric.version, name or None, score, passed, note, time.time(), probability
    )


def gold_file(request: PageRequest) -> web.Response:
    rubric = requested_rubric(request)
    with request.database.read() as connection:
        lines = [orjson.dumps(record) + b"\n" for record in gold_records(connection, rubric.name)]
    disposition = {"Content-Disposition": f'attachment; filename="{rubric.name}-gold.jsonl"'}
    return web.Response(body=b"".join(lines), content_type="application/jsonl", headers=disposition)


_SUBJECT = "/labelling/{rubric}/{trace_id:[0-9a-fA-F]{32}}"
ROUTES = [
    web.get("/labelling", threaded(choose_rubric)),
    web.get("/labelling/{rubric}", threaded(next_trace)),
    web.get("/labelling/{rubric}/name", threaded(ask_for_name)),
    web.post("/labelling/{rubric}/name", threaded(save_name)),
    web.get("/labelling/{rubric}/agreement", threaded(label_review.agreement_page)),
    web.get("/labelling/{rubric}/labels", threaded(label_review.past_labels)),
    web.get("/labelling/{rubric}/gold.jsonl", threaded(gold_file)),
    web.get(_SUBJECT, threaded(chosen_trace)),
    web.post(_SUBJECT, threaded(save_label)),
]
