"""Posts each alert as JSON, signed as the Standard Webhooks specification lays down."""

import base64
import hmac
import time
from dataclasses import asdict

import orjson

from exporters.alerts.message import compose, example_link
from exporters.alerts.notices import NoticeSink
from exporters.http import Endpoint
from judgecore.alert import Notice
from judgecore.settings.alerts import WebhookSink, signing_key


class Webhook(NoticeSink):
    def __init__(self, settings: WebhookSink) -> None:
        self._endpoint = Endpoint(settings.url, settings.headers, settings.certificate)
        self._key = settings.secret and signing_key(settings.secret)

    def _post(self, notice: Notice) -> None:
        alert, message = notice.alert, compose(notice)
        examples = [asdict(example) | {"url": example_link(notice, example)} for example in alert.examples]
        body = orjson.dumps(
            alert.record() | {"examples": examples, "url": message.link, "text": f"{message.title}\n{message.body}"}
        )
        self._endpoint.request("POST", content=body, headers=self._headers(f"{alert.id}-{alert.status}", body))

    def check(self) -> str:
        signed = "signed" if self._key else "unsigned, since there is no `secret`"
        return f"posts to {self._endpoint.origin}, {signed}; `tracejudge alerts test` tries it"

    def _headers(self, delivery: str, body: bytes) -> dict[str, str]:
        sent_at = str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": delivery, "webhook-timestamp": sent_at}
        if self._key:
            signature = hmac.digest(self._key, f"{delivery}.{sent_at}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers
