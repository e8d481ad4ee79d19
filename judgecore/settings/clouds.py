"""The clouds that serve judge models: their addresses, environment variables and libraries."""

import os
import re
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import urlsplit


class Cloud(NamedTuple):
    """`module` reads the cloud's credentials, and `extra` installs it.

    `variables` has each setting that the cloud takes, with the environment variables that stand in for it.
    """

    title: str
    extra: str
    module: str
    required: tuple[str, ...]
    variables: dict[str, tuple[str, ...]]

    def from_environment(self, setting: str) -> str:
        values = (os.environ.get(name, "").strip() for name in self.variables.get(setting, ()))
        return next(filter(None, values), "")


CLOUDS = {
    "bedrock": Cloud(
        "Amazon Bedrock",
        "bedrock",
        "boto3",
        ("region",),
        {
            "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
            "base_url": ("ANTHROPIC_BEDROCK_BASE_URL",),
            "api_key": ("AWS_BEARER_TOKEN_BEDROCK",),
            "deployment": (),
        },
    ),
    "vertex": Cloud(
        "Google Vertex",
        "vertex",
        "google.auth",
        ("region", "project"),
        {
            "region": ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"),
            "project": ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
            "base_url": ("ANTHROPIC_VERTEX_BASE_URL",),
        },
    ),
    "azure": Cloud(
        "Azure OpenAI",
        "azure",
        "azure.identity",
        ("base_url",),
        {"base_url": ("AZURE_OPENAI_ENDPOINT",), "api_key": ("AZURE_OPENAI_API_KEY",), "deployment": ()},
    ),
    "foundry": Cloud(
        "Microsoft Foundry",
        "azure",
        "azure.identity",
        ("base_url",),
        {"base_url": ("ANTHROPIC_FOUNDRY_BASE_URL",), "api_key": ("ANTHROPIC_FOUNDRY_API_KEY",), "deployment": ()},
    ),
}
# A region becomes part of a host name, and a project part of a path.
NAME_PATTERNS = {"region": r"^[a-z0-9-]+$", "project": r"^[a-z0-9][a-z0-9.:-]*$"}
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}


def api_address(provider: str, api: str, base_url: str, region: str, project: str) -> str:
    """Returns the address below which a cloud serves the `anthropic` or `openai` API."""
    if provider == "bedrock":
        root = base_url.rstrip("/") or f"https://bedrock-runtime.{region}.amazonaws.com"
        return root if api == "anthropic" else f"{root}/openai/v1"
    if provider == "vertex":
        root = base_url.rstrip("/") or f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
        return root if api == "anthropic" else f"{root}/projects/{project}/locations/{region}/endpoints/openapi"
    # Azure's portal shows a resource's endpoint with several different paths, and any of them may be pasted.
    parts = urlsplit(base_url)
    prefix = re.sub(r"/(openai|anthropic|models|api/projects)(/.*)?$", "", parts.path).rstrip("/")
    return f"{parts.scheme}://{parts.netloc}{prefix}/{'anthropic' if api == 'anthropic' else 'openai/v1'}"


@cache
def aws_profile_region() -> str:
    """Returns the region in AWS's configuration file for the current profile, or an empty string."""
    if not is_installed("botocore"):
        return ""
    from botocore import exceptions, session  # type: ignore[import-untyped]

    try:
        return session.Session().get_scoped_config().get("region") or ""
    except exceptions.BotoCoreError:
        return ""


@cache
def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False
