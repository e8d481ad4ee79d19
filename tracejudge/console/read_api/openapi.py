"""Lists the API's endpoints, and describes them in an OpenAPI document."""

from importlib.metadata import version
from typing import Any, NamedTuple

from tracejudge.queries import parameters
from tracejudge.queries.arguments import QueryArguments

_DEFAULT_LIMIT = 100
_ERRORS = {
    "400": "A parameter is unknown, or its value is not valid.",
    "401": "The console's token is missing or wrong.",
    "403": "The request came from another site, or by a host name that needs a token.",
    "404": "Nothing is stored under this id.",
    "503": "The database is unavailable. Try again.",
}


def _object(optional: dict[str, Any] | None = None, **types: str) -> dict[str, Any]:
    """Takes the names of the keys that are always there, by their type. A name that ends in ? may be null."""
    properties = {
        name.removesuffix("?"): {"type": [kind, "null"] if name.endswith("?") else kind}
        for kind, names in types.items()
        for name in names.split()
    }
    return {"type": "object", "properties": properties | (optional or {}), "required": list(properties)}


def _list_of(name: str) -> dict[str, Any]:
    return {"type": "array", "items": {"$ref": f"#/components/schemas/{name}"}}


_SCHEMAS = {
    "Verdict": _object(
        {
            "id": {"type": "string", "description": "With order=judged: the key on which to upsert."},
            "position": {"type": "integer", "description": "With order=judged: the `after` for what follows."},
        },
        string="trace_id subject_id span_id scope rubric rubric_version status label? reasoning? tier model? "
        "escalation? stratum error? traced_at judged_at conversation_id? user_id?",
        number="score? confidence? sampling_probability review_probability? cost_usd?",
        integer="failing_turn? revision?",
        boolean="passed? replaced",
        array="flags trace_ids? judgments",
        object="segments feedback?",
    ),
    "PassRate": _object(
        _object(string="baseline comparison?", number="difference? difference_low? difference_high?")["properties"],
        string="rubric rubric_version? judge_version? segment? by? since? until?",
        number="pass_rate? low? high?",
        integer="judged unscored pending",
        object="segments mean_score? feedback? spend",
    ),
    "FailureMode": _object(
        _object(
            string="name definition state? change?",
            number="share low high previous_share? failure_rate",
            integer="id? failures?",
            array="concentrations examples",
        )["properties"],
        string="kind rubric since until",
    ),
    "Drift": _object(
        string="rubric segment? state cause? alert?",
        number="previous? current? detectable?",
        array="bursts",
        object="window",
    ),
    "Alert": _object(
        string="id status kind title detail started_at ended_at? rubric? segment? cause?",
        number="previous? current?",
    ),
    "Explanation": _object({"verdicts": _list_of("Verdict")}, string="scope fate detail"),
    "Block": _object(string="tag text rest agent", integer="cut turn", boolean="repeat"),
    "Transcript": _object(
        {"blocks": _list_of("Block") | {"type": ["array", "null"]}, "verdicts": _list_of("Verdict")},
        string="subject_id",
        boolean="cut?",
        array="caveats",
    ),
    "Error": _object(string="error"),
}


class ApiEndpoint(NamedTuple):
    """`record` names the schema of the reply, or of its items if it is a list."""

    path: str
    query: type[Any]
    record: str
    is_list: bool = True

    @property
    def arguments(self) -> QueryArguments:
        return QueryArguments(self.query, _DEFAULT_LIMIT if self.is_list else None)


ENDPOINTS = (
    ApiEndpoint("/verdicts", parameters.VerdictQuery, "Verdict"),
    ApiEndpoint("/report", parameters.ReportQuery, "PassRate"),
    ApiEndpoint("/failures", parameters.FailureQuery, "FailureMode"),
    ApiEndpoint("/drift", parameters.DriftQuery, "Drift"),
    ApiEndpoint("/alerts", parameters.AlertQuery, "Alert"),
    ApiEndpoint("/explain/{id}", parameters.ExplanationQuery, "Explanation"),
    ApiEndpoint("/transcripts/{id}", parameters.TranscriptQuery, "Transcript", is_list=False),
)


def openapi_document() -> dict[str, Any]:
    about = "Records have more keys than are described here. They are those of the commands' `--json`."
    return {
        "openapi": "3.1.0",
        "info": {"title": "tracejudge", "version": version("tracejudge"), "description": about},
        # A relative address also holds behind a proxy that serves the console under a path.
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": {endpoint.path: {"get": _operation(endpoint)} for endpoint in ENDPOINTS},
        "components": {"schemas": _SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: ApiEndpoint) -> dict[str, Any]:
    reply: dict[str, Any] = {"$ref": f"#/components/schemas/{endpoint.record}"}
    if endpoint.is_list:
        reply = _object({"items": _list_of(endpoint.record)}, string="next?", array="items")
    errors = {status: _response(cause, {"$ref": "#/components/schemas/Error"}) for status, cause in _ERRORS.items()}
    described = []
    for name, schema in endpoint.arguments.schema["properties"].items():
        place = {"in": "path", "required": True} if f"{{{name}}}" in endpoint.path else {"in": "query"}
        described.append({"name": name, **place, "description": schema.pop("description"), "schema": schema})
    return {
        "operationId": endpoint.path.split("/")[1],
        "summary": endpoint.query.__doc__,
        "parameters": described,
        "responses": {"200": _response("Success.", reply), **errors},
    }


def _response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
