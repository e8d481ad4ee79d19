"""Models other than Claude, which every cloud serves through OpenAI's Chat Completions API."""

from typing import Any

import openai
from openai.providers import bedrock

from judgecore.prompt import JudgePaused
from worker.providers.admission.circuit_breaker import PAUSE_SECONDS
from worker.providers.clouds.base import CloudApi
from worker.providers.clouds.credentials import CloudCredential
from worker.providers.openai_api import OpenAiApi


class ChatOnAzureOrVertex(CloudApi, OpenAiApi):
    """Azure's v1 API takes OpenAI's ordinary client. The SDK's Azure client is for the older, dated APIs."""

    def new_client(self, **options: Any) -> openai.AsyncOpenAI:
        if self.judge.key:
            # Azure's own gateway, API Management, looks for the key only in this header.
            self.call_headers = {"api-key": self.judge.key}
        return super().new_client(**options)


class ChatOnBedrock(CloudApi, OpenAiApi):
    def new_client(self, **options: Any) -> openai.AsyncOpenAI:
        api_key, base_url = options.pop("api_key"), options.pop("base_url")
        login: dict[str, Any] = (
            {"api_key": api_key} if self.judge.key else {"credential_provider": lambda: self.credentials.current}
        )
        try:
            provider = bedrock(
                endpoint="runtime", region=self.judge.cloud_setting("region"), base_url=base_url, **login
            )
            return super().new_client(provider=provider, **options)
        except openai.OpenAIError as error:
            reason = f"The judge {self.judge.name} has a wrong `region` or `base_url`. {error}"
            raise JudgePaused(reason, PAUSE_SECONDS) from None

    def authenticate(self, credential: CloudCredential) -> None:
        """The client reads the current credential whenever it signs a request."""
