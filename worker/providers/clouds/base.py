"""What the calls to every cloud have in common."""

from collections.abc import Sequence

from judgecore.prompt import Prompt
from judgecore.settings.judges import JudgeModel
from worker.providers.base import ProviderBase, RequestOptions
from worker.providers.clouds.causes import HOW_TO_LOG_IN, with_cause
from worker.providers.clouds.credentials import CloudCredential, CredentialRefresher
from worker.providers.error_classification import without_secrets
from worker.providers.prompt_cache import TextBlock
from worker.providers.responses import CallOutcome, ErrorKind, Failure


class CloudApi(ProviderBase):
    """Calls with the judge's key if it has one, and otherwise with the cloud's own credentials."""

    # The clouds' batch jobs need a storage bucket or a deployment of their own.
    has_batches = False

    def __init__(self, judge: JudgeModel) -> None:
        self.credentials = CredentialRefresher(judge)
        self._has_key = bool(judge.key)
        super().__init__(judge)

    @property
    def secrets(self) -> list[str]:
        return [*super().secrets, *self.credentials.current]

    async def retirement(self) -> None:
        """The clouds do not serve the makers' descriptions of models."""

    def authenticate(self, credential: CloudCredential) -> None:
        self.call_headers = {"Authorization": f"Bearer {credential.token}"}

    async def _send(self, prompt: Prompt, options: RequestOptions, blocks: Sequence[TextBlock]) -> CallOutcome:
        if not self._has_key:
            if reason := await self.credentials.refresh():
                advice, reason = HOW_TO_LOG_IN[self.judge.provider], without_secrets(reason, self.secrets)
                return Failure(ErrorKind.UNAUTHORIZED, f"has no credentials. {advice} The cause: {reason}")
            self.authenticate(self.credentials.current)
        outcome = await super()._send(prompt, options, blocks)
        if not isinstance(outcome, Failure):
            return outcome
        failure = with_cause(self.judge.provider, outcome, self._has_key)
        if failure.kind is ErrorKind.UNAUTHORIZED:
            self.credentials.note_refusal()
        return failure
