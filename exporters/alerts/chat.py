"""Sends alerts through apprise, to Slack, PagerDuty, mail and whatever else it knows."""

import logging
from urllib.parse import urlencode

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType

from exporters.alerts.message import compose
from exporters.alerts.notices import NoticeSink
from exporters.delivery.batch_limit import TIMEOUT_SECONDS
from exporters.sink import AmbiguousFailure
from judgecore.alert import Notice
from judgecore.errors import UserError
from judgecore.settings.alerts import AppriseSink

# apprise's log messages quote addresses, which contain tokens.
logging.getLogger("apprise").propagate = False
_ASSET = AppriseAsset(app_id="tracejudge", app_desc="tracejudge", image_url_mask="", image_url_logo="")


class Chat(NoticeSink):
    def __init__(self, settings: AppriseSink) -> None:
        self._url, self._name = settings.url.get_secret_value(), settings.name
        self._service_name = self._service(self._url).service_name

    def _post(self, notice: Notice) -> None:
        alert, message, url = notice.alert, compose(notice), self._url
        if url.startswith("pagerduty://"):
            # By default apprise would open a second incident to say that the first had ended.
            options = {"action": "map", "dedup": f"tracejudge-{alert.id}", "overflow": "truncate"}
            url += ("&" if "?" in url else "?") + urlencode(options | {"click": message.link or ""})
        kind = NotifyType.SUCCESS if alert.ending else NotifyType.WARNING
        sender = Apprise(self._service(url), asset=_ASSET)
        if not sender.notify(message.body, message.title, kind, NotifyFormat.TEXT, timeout=2 * TIMEOUT_SECONDS):
            raise AmbiguousFailure(f"{self._service_name} could not be reached, or did not take the alert")

    def check(self) -> str:
        return f"the address is one for {self._service_name}; `tracejudge alerts test` tries it"

    def _service(self, url: str) -> NotifyBase:
        service = Apprise.instantiate(url, asset=_ASSET)
        if service is None:
            raise UserError(
                f"The `url` of the alert sink {self._name!r} is not an address that apprise knows. "
                "It takes forms such as slack://A/B/C, pagerduty://KEY@TOKEN and mailtos://USER:PASSWORD@HOST."
            )
        return service
