"""Claude on each cloud, through the Anthropic SDK's client for it."""

from typing import Any

import anthropic

from worker.providers.anthropic_api import AnthropicApi
from worker.providers.clouds.base import CloudApi
from worker.providers.clouds.credentials import CloudCredential


class ClaudeOnBedrock(CloudApi, AnthropicApi):
    def new_client(self, **options: Any) -> Any:
        self._bedrock = anthropic.AsyncAnthropicBedrock(aws_region=self.judge.cloud_setting("region"), **options)
        # The client signs its requests only if it has no key.
        self._bedrock.api_key = self.judge.key or None
        return self._bedrock

    def authenticate(self, credential: CloudCredential) -> None:
        self._bedrock.aws_access_key = credential.access_key
        self._bedrock.aws_secret_key = credential.secret_key
        self._bedrock.aws_session_token = credential.token or None


class ClaudeOnVertex(CloudApi, AnthropicApi):
    def new_client(self, **options: Any) -> Any:
        del options["api_key"]
        region, project = self.judge.cloud_setting("region"), self.judge.cloud_setting("project")
        return anthropic.AsyncAnthropicVertex(region=region, project_id=project, **options)


class ClaudeOnFoundry(CloudApi, AnthropicApi):
    def new_client(self, **options: Any) -> Any:
        token = None if self.judge.key else lambda: self.credentials.current.token
        return anthropic.AsyncAnthropicFoundry(azure_ad_token_provider=token, **options)


CLAUDE_APIS = {
    "bedrock": ClaudeOnBedrock,
    "vertex": ClaudeOnVertex,
    "azure": ClaudeOnFoundry,
    "foundry": ClaudeOnFoundry,
}
