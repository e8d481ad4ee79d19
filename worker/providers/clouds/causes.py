"""Names the cause of a cloud's error, and says what to do about it."""

import re
from dataclasses import replace
from typing import NamedTuple

from judgecore.settings.clouds import CLOUDS
from worker.providers.responses import ErrorKind, Failure

_AZURE_LOGIN = "Run `az login`, give the machine a managed identity, or set the judge's `api_key`."
HOW_TO_LOG_IN = {
    "bedrock": "Run `aws sso login`, give the machine a role, or set AWS_PROFILE or AWS's key variables.",
    "vertex": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    "azure": _AZURE_LOGIN,
    "foundry": _AZURE_LOGIN,
}


class _Cause(NamedTuple):
    statuses: tuple[int, ...]
    pattern: str
    explanation: str


_EXPIRED = _Cause((401, 403), r"(token|key).*expired", "refuses credentials that have expired. {login}")
_INVALID = "refuses the credentials. {login}"
_QUOTA = _Cause((429,), "", "is throttled; lower `requests_per_minute` or `tokens_per_minute`, or raise the quota.")
_AZURE = (
    _Cause(
        (401, 403),
        r"lacks the required data action|does not have access|PermissionDenied",
        "is not allowed; give the identity the role Cognitive Services User on the resource.",
    ),
    _Cause((403,), r"Virtual Network|Public access is disabled", "is closed to this network by the resource's rules."),
    _Cause((403,), r"Key based authentication is disabled", "takes no key; remove it to sign in with Entra ID."),
    _Cause((401,), "", _INVALID),
    _Cause((404,), "", "has no such deployment; check `deployment`, which defaults to `model`, and `base_url`."),
)
# The first cause that matches is taken.
_CAUSES = {
    "bedrock": (
        _Cause((403,), r"Signature (expired|not yet current)", "refuses the signature; set this machine's clock."),
        _Cause((401, 403), r"security token|request signature|API Key", _INVALID),
        _Cause(
            (403, 404),
            r"not authorized|have access to the model|Model access is denied|use case details",
            "is not allowed; grant bedrock:InvokeModel, and get the account access to the model in Bedrock's console.",
        ),
        _Cause((400,), r"on-demand throughput", "needs an inference profile; start `model` with global., us. or eu."),
        _Cause((400, 404), r"model identifier is invalid|end of its life", "is not there; check `model` and `region`."),
    ),
    "vertex": (
        _Cause((401,), "", _INVALID),
        _Cause(
            (403,),
            r"Permission .*denied|has not been used in project|requires billing",
            "is not allowed; enable the Vertex AI API in `project`, and give the account roles/aiplatform.user.",
        ),
        _Cause(
            (400, 404),
            r"Publisher Model",
            "is not there; check `model` and `region`, and enable the model in the project's Model Garden.",
        ),
    ),
    "azure": _AZURE,
    "foundry": _AZURE,
}


def with_cause(provider: str, failure: Failure, has_key: bool) -> Failure:
    """Returns the failure with the cloud's cause in place of the general one, if its answer is a known one."""
    if failure.kind is ErrorKind.INVALID_PROMPT:
        return failure
    # A misspelt region or resource is a host that does not exist.
    if "DNSError" in failure.detail:
        setting = "region" if "region" in CLOUDS[provider].required else "base_url"
        return replace(failure, detail=f"{failure.detail}; check its `{setting}`")
    answer = failure.detail[failure.detail.find(f"answered {failure.status}") :]
    for statuses, pattern, explanation in (_EXPIRED, _QUOTA, *_CAUSES[provider]):
        if failure.status in statuses and re.search(pattern, answer, re.I):
            login = "Check its key, or remove the key to sign in without one." if has_key else HOW_TO_LOG_IN[provider]
            detail = f"{explanation.format(login=login)} It {answer}"
            # These answers with status 403 are about the account, so no trace may be left unscored for them.
            return replace(
                failure, detail=detail, kind=ErrorKind.UNAUTHORIZED if failure.status == 403 else failure.kind
            )
    return failure
