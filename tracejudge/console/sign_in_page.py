"""Exchanges the console's token for a cookie."""

import time

from aiohttp import web

from sampler.receive.auth import token_matches
from tracejudge.console.authentication import COOKIE, SIGNED_IN_SECONDS, session_cookie
from tracejudge.console.page_request import PageRequest


def ask_for_token(request: PageRequest, *, mistaken: bool = False) -> web.Response:
    """Shows the sign-in form in place of the requested page, to which the `next` field then leads back."""
    wanted = (
        request.fields.get("next", "") if request.http.method == "POST" else request.http.raw_path.removeprefix("/")
    )
    response = request.page("sign_in.html", status=401, next=wanted, mistaken=mistaken)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def sign_in(request: PageRequest) -> web.Response:
    settings = request.config.settings
    token = settings.listen.console_token
    if token and not token_matches(f"Bearer {request.fields.get('token', '')}", token):
        return ask_for_token(request, mistaken=True)
    # A relative address that begins with ./ cannot lead to another site, whatever follows.
    wanted = request.fields.get("next", "")
    response = request.redirect(wanted if wanted.isascii() and wanted.isprintable() else "")
    if token:
        response.set_cookie(
            COOKIE,
            session_cookie(token, str(int(time.time()) + SIGNED_IN_SECONDS)),
            max_age=SIGNED_IN_SECONDS,
            httponly=True,
            # Strict would sign people out whenever they follow a link in an alert.
            samesite="Lax",
            secure=request.http.secure or request.http.headers.get("Origin", "").startswith("https://"),
        )
    return response


def sign_out(request: PageRequest) -> web.Response:
    response = request.redirect()
    response.del_cookie(COOKIE)
    return response
