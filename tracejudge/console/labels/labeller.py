"""Reads who is labelling, and under which rubric. A name keeps people's labels apart, and proves nothing."""

import unicodedata
from urllib.parse import quote, unquote

from aiohttp import web

from judgecore.errors import NotFound, UserError
from judgecore.store.calibration import labels
from judgecore.times import DAY
from judgecore.wording import printable_line
from rubrics.rubric import Rubric
from tracejudge.console.page_request import PageRequest

NAME_COOKIE = "tracejudge_labeller"
_LONGEST_NAME = 60


def labeller_of(request: PageRequest) -> str:
    """Returns the name that this browser remembers, which is empty until one is given."""
    return _tidied(unquote(request.http.cookies.get(NAME_COOKIE, "")))[:_LONGEST_NAME]


def posted_name(request: PageRequest) -> str:
    """Returns the form's name as it was first spelled, so that "ana" on another day is still Ana."""
    name = _tidied(request.fields.get("labeller", labeller_of(request)))
    if not name:
        raise UserError("Go back and enter a name, so that your labels are kept apart from other people's.")
    if len(name) > _LONGEST_NAME:
        raise UserError(f"A name can be at most {_LONGEST_NAME} characters long. Go back and shorten it.")
    if name == labeller_of(request):
        return name
    with request.database.read() as connection:
        return next((known for known in labels.labellers(connection) if known.casefold() == name.casefold()), name)


def _tidied(name: str) -> str:
    return printable_line(unicodedata.normalize("NFC", name))


def remember_labeller(response: web.Response, name: str) -> web.Response:
    response.set_cookie(NAME_COOKIE, quote(name, safe=""), max_age=int(365 * DAY), httponly=True, samesite="Lax")
    return response


def requested_rubric(request: PageRequest) -> Rubric:
    rubrics = request.config.rubrics
    if rubric := rubrics.get(request.http.match_info["rubric"]):
        return rubric
    raise NotFound(f"No rubric of that name is in use. Those under `rubrics` are {', '.join(rubrics)}.")
