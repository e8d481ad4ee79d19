"""Gets credentials from each cloud's default chain, and keeps them current without blocking the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from judgecore.settings.judges import JudgeModel

# The clouds' libraries renew a credential at least three minutes before it expires, provided that they are asked.
CHECK_SECONDS = 30
_TIMEOUT_SECONDS = 25


class CloudCredential(NamedTuple):
    """A bearer token, or on AWS a pair of keys with their session token, if they have one."""

    token: str = ""
    access_key: str = ""
    secret_key: str = ""


# It returns the library's cached credential, and blocks while it renews one that will soon expire.
CredentialSource = Callable[[], CloudCredential]


class CredentialRefresher:
    """Asks the cloud's library at most once in CHECK_SECONDS, in a thread, however many calls are waiting."""

    def __init__(self, judge: JudgeModel) -> None:
        self.current = CloudCredential()
        self._judge = judge
        self._source: CredentialSource | None = None
        self._is_usable = False
        self._error = ""
        self._check_at = 0.0
        self._lock = asyncio.Lock()

    async def refresh(self) -> str | None:
        """Brings `current` up to date. Returns the library's reason if there is no credential to call with."""
        async with self._lock:
            if time.time() >= self._check_at:
                try:
                    self.current = await asyncio.wait_for(asyncio.to_thread(self._fetch), _TIMEOUT_SECONDS)
                    self._is_usable, self._error = True, ""
                # The libraries share no base class for errors, and let those of files and HTTP through.
                except Exception as error:
                    self._source = None
                    self._error = str(error) or f"Its source gave no answer ({type(error).__name__})."
                self._check_at = time.time() + CHECK_SECONDS
        # If a renewal fails, the earlier credential serves until the cloud refuses it.
        return None if self._is_usable else self._error or None

    def note_refusal(self) -> None:
        """The next check searches the chain again, so that a new login or a rewritten file needs no restart."""
        self._source, self._is_usable = None, False

    def _fetch(self) -> CloudCredential:
        source = self._source = self._source or _SOURCES[self._judge.provider](self._judge)
        return source()


def _aws_source(judge: JudgeModel) -> CredentialSource:
    import boto3  # type: ignore[import-untyped]

    credentials = boto3.Session(region_name=judge.cloud_setting("region")).get_credentials()
    if credentials is None:
        raise LookupError("There are none in the environment, the AWS profile or the machine's role.")

    def fetch() -> CloudCredential:
        frozen = credentials.get_frozen_credentials()
        return CloudCredential(frozen.token or "", frozen.access_key, frozen.secret_key)

    return fetch


def _google_source(_: JudgeModel) -> CredentialSource:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]

    def fetch() -> CloudCredential:
        if not credentials.valid:
            credentials.refresh(Request())
        return CloudCredential(credentials.token)

    return fetch


def _azure_source(judge: JudgeModel) -> CredentialSource:
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    audience = "ai" if judge.provider == "foundry" else "cognitiveservices"
    token = get_bearer_token_provider(DefaultAzureCredential(), f"https://{audience}.azure.com/.default")
    return lambda: CloudCredential(token())


_SOURCES = {"bedrock": _aws_source, "vertex": _google_source, "azure": _azure_source, "foundry": _azure_source}
