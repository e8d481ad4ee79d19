"""Exchanges the console's token for a session cookie, and ends sessions."""

import secrets
import time

from aiohttp import web

from judgecore.store import sessions
from sampler.receive.auth import token_matches
from tracejudge.console.authentication import COOKIE, SIGNED_IN_SECONDS, session_cookie, session_of
from tracejudge.console.page_request import CONSOLE, PageRequest, fields_of, threaded


async def is_signed_in(request: web.Request) -> bool:
    """Whether the request may see the console: none needs a token, or it has the token or a live session."""
    console = request.app[CONSOLE]
    token = console.config.settings.listen.console_token
    if not token or token_matches(request.headers.get("Authorization"), token):
        return True
    if not (session := session_of(request, token)):
        return False

    def has_ended() -> bool:
        with console.database.read() as connection:
            return sessions.has_ended(connection, session.id)

    return not await console.in_thread(has_ended)


async def ask_to_sign_in(request: web.Request) -> web.Response:
    """Shows the sign-in form in place of the requested page. A posted form is kept in it, to be sent again."""
    is_post = request.method == "POST"
    fields = await fields_of(request) if is_post else {}
    fields |= {"next": request.raw_path.removeprefix("/"), "resend": "yes" if is_post else ""}
    return await request.app[CONSOLE].in_thread(_form, PageRequest(request, fields))


def _form(request: PageRequest, *, mistaken: bool = False, status: int = 401) -> web.Response:
    kept = {name: value for name, value in request.fields.items() if name != "token"}
    response = request.page("sign_in.html", status=status, kept=kept, mistaken=mistaken)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _opened_directly(request: web.Request) -> web.Response:
    page = PageRequest(request, {})
    if await is_signed_in(request):
        return page.redirect()
    return await request.app[CONSOLE].in_thread(lambda: _form(page, status=200))


def sign_in(request: PageRequest) -> web.Response:
    token = request.config.settings.listen.console_token
    if token and not token_matches(f"Bearer {request.fields.get('token', '')}", token):
        return _form(request, mistaken=True)
    # A relative address that begins with ./ cannot lead to another site, whatever follows.
    wanted = request.fields.get("next", "")
    response = request.redirect(wanted if wanted.isascii() and wanted.isprintable() else "")
    if request.fields.get("resend"):
        # On this status a browser posts the same fields again, to the address that first refused them.
        response.set_status(307)
    if token:
        response.set_cookie(
            COOKIE,
            session_cookie(token, f"{int(time.time()) + SIGNED_IN_SECONDS}-{secrets.token_hex(16)}"),
            max_age=SIGNED_IN_SECONDS,
            httponly=True,
            # Strict would sign people out whenever they follow a link in an alert.
            samesite="Lax",
            secure=request.http.secure or request.http.headers.get("Origin", "").startswith("https://"),
        )
    return response


def sign_out(request: PageRequest) -> web.Response:
    token = request.config.settings.listen.console_token
    if token and (session := session_of(request.http, token)):
        with request.database.write() as connection:
            sessions.end(connection, session.id, session.expires_at, time.time())
    response = request.redirect()
    response.del_cookie(COOKIE)
    return response


ROUTES = [
    web.get("/sign-in", _opened_directly),
    web.post("/sign-in", threaded(sign_in)),
    web.post("/sign-out", threaded(sign_out)),
]
