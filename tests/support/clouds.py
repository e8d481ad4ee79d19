"""A loopback stand-in for the clouds' model APIs and token endpoints, which checks what the real ones check."""

import base64
import hashlib
import hmac
import json
import re
import time
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from tracejudge.demo.simulated_provider import KEY, SimulatedProvider

REGION = {"bedrock": "eu-west-1", "vertex": "europe-west1"}
PROJECT = "acme-prod"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_AUDIENCES = ("https://cognitiveservices.azure.com", "https://ai.azure.com")
_SIGV4 = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")
_VERTEX = f"/v1/projects/{PROJECT}/locations/{REGION['vertex']}"


@cache
def _service_account_key():
    return rsa.generate_private_key(65537, 2048)


def refusal(status, body):
    response = web.HTTPBadRequest(text=json.dumps(body), content_type="application/json")
    response.set_status(status)
    return response


class SimulatedCloud(SimulatedProvider):
    """Issues credentials that last `lifetime` seconds, and keeps them in `issued` with the time that they expire.

    While `error` is a status and a body, every authenticated call is answered with it.
    """

    def __init__(self, respond):
        super().__init__(respond)
        self.lifetime, self.issued, self.error, self.is_issuing, self.requests = 3600, {}, None, True, []
        self.app.add_routes(
            [
                web.get("/aws/credentials", self._aws_credentials),
                web.post("/google/token", self._google_token),
                web.get("/azure/token", self._azure_token),
                web.post("/model/{model}/invoke", self._bedrock_invoke),
                web.post(_VERTEX + "/publishers/anthropic/models/{model}:rawPredict", self._vertex_predict),
                web.post(_VERTEX + "/endpoints/openapi/chat/completions", self._vertex_chat),
                web.post("/openai/v1/chat/completions", self._chat),
                web.post("/anthropic/v1/messages", self._foundry_messages),
            ]
        )

    def judge(self, provider, model, **settings):
        judge = {"provider": provider, "model": model, "base_url": self.url}
        if provider == "vertex":
            judge |= {"base_url": f"{self.url}/v1", "project": PROJECT}
        return judge | ({"region": REGION[provider]} if provider in REGION else {}) | settings

    def environment(self, folder):
        """What a container's role on AWS, a service account's file and App Service's managed identity set."""
        key = _service_account_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "judge@example.com", "private_key": key.decode()}
        file = folder / "account.json"
        file.write_text(json.dumps(account | {"project_id": PROJECT, "token_uri": f"{self.url}/google/token"}))
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/aws/credentials",
            "GOOGLE_APPLICATION_CREDENTIALS": str(file),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{self.url}/azure/token",
            "IDENTITY_HEADER": "identity-header",
        }

    def issue(self):
        """On AWS the token is the session token, and the two keys are derived from it."""
        if not self.is_issuing:
            raise refusal(400, {"error": "invalid_grant", "error_description": "The account is disabled."})
        token = f"token{len(self.issued):04}"
        self.issued[token] = time.time() + self.lifetime
        return token

    async def _aws_credentials(self, _):
        token = self.issue()
        # botocore reads the real clock, which tests do not move.
        expires = datetime.fromtimestamp(datetime.now(UTC).timestamp() + self.lifetime, UTC).isoformat()
        keys = {"AccessKeyId": f"ASIA{token}", "SecretAccessKey": f"secret-{token}"}
        return web.json_response(keys | {"Token": token, "Expiration": expires})

    async def _google_token(self, request):
        form = await request.post()
        signed, _, signature = form["assertion"].rpartition(".")
        _service_account_key().public_key().verify(_decoded(signature), signed.encode(), padding.PKCS1v15(), SHA256())
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assert json.loads(_decoded(signed.split(".")[1]))["scope"] == GOOGLE_SCOPE
        return web.json_response({"access_token": self.issue(), "expires_in": self.lifetime})

    async def _azure_token(self, request):
        assert request.headers["X-IDENTITY-HEADER"] == "identity-header"
        assert request.query["resource"] in AZURE_AUDIENCES
        token = self.issue()
        return web.json_response(
            {"access_token": token, "expires_on": int(self.issued[token]), "resource": request.query["resource"]}
        )

    async def _check_aws(self, request):
        """Computes the signature by the steps of AWS's description of Signature Version 4, without botocore."""
        if request.headers.get("Authorization") == f"Bearer {KEY}":
            return
        given = _SIGV4.fullmatch(request.headers.get("Authorization", ""))
        token = request.headers.get("X-Amz-Security-Token")
        if not given or token not in self.issued or given[1] != f"ASIA{token}":
            raise refusal(403, {"message": "The security token included in the request is invalid."})
        if self.issued[token] < time.time():
            raise refusal(403, {"message": "The security token included in the request is expired"})
        moment, names = request.headers["X-Amz-Date"], given[3].split(";")
        scope = [moment[:8], REGION["bedrock"], "bedrock", "aws4_request"]
        headers = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names)
        canonical = ["POST", quote(request.raw_path), "", headers, given[3], _sha256(await request.read())]
        text = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), _sha256("\n".join(canonical).encode())])
        signature = f"AWS4secret-{token}".encode()
        for part in (*scope, text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        if signature.hex() != given[4] or "host" not in names:
            raise refusal(403, {"message": "The request signature we calculated does not match the one you provided."})

    def _check_token(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.issued.get(token, 0) < time.time():
            state = "expired" if token in self.issued else "invalid"
            raise refusal(401, {"error": {"code": 401, "message": f"The access token {token} is {state}."}})

    def _check_azure(self, request, key_header):
        if key_header not in request.headers:
            self._check_token(request)
        elif request.headers[key_header] != KEY:
            raise refusal(401, {"error": {"code": "401", "message": "Access denied due to invalid subscription key."}})

    async def _bedrock_invoke(self, request):
        await self._check_aws(request)
        return await self._with_model_in_the_path(request)

    async def _vertex_predict(self, request):
        self._check_token(request)
        return await self._with_model_in_the_path(request)

    async def _with_model_in_the_path(self, request):
        body = await request.json()
        if "model" in body or not body.pop("anthropic_version", None):
            raise refusal(400, {"message": "The body needs anthropic_version, and must not name the model."})
        return self._reply(request, "anthropic", body | {"model": request.match_info["model"]})

    async def _vertex_chat(self, request):
        self._check_token(request)
        body = await request.json()
        if "/" not in body["model"]:
            raise refusal(400, [{"error": {"code": 400, "message": "Malformed model; expected <publisher>/<model>."}}])
        return self._reply(request, "openai", body)

    async def _chat(self, request):
        """Bedrock and Azure share this path."""
        if "X-Amz-Date" in request.headers or "openai." in (await request.json())["model"]:
            await self._check_aws(request)
        else:
            self._check_azure(request, "api-key")
        return self._reply(request, "openai", await request.json())

    async def _foundry_messages(self, request):
        self._check_azure(request, "x-api-key")
        assert "anthropic-version" in request.headers
        return self._reply(request, "anthropic", await request.json())

    def _reply(self, request, api, body):
        self.requests.append(request.headers)
        if self.error:
            raise refusal(*self.error)
        answer, reply = self.answer(api, body)
        return web.json_response(reply, status=answer.status, headers=answer.headers)


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def _decoded(text):
    return base64.urlsafe_b64decode(text + "==")
