"""Configures Celery. Messages carry only ids and the database records what is due, so the broker may lose them."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery

from judgecore.settings import Settings
from judgecore.store.queues.jobs import JobQueue

JUDGE_TASK = "tracejudge.judge"
SCHEDULED_TASK = "tracejudge.scheduled"
ANY_WORKER_QUEUE = "tracejudge"
# Only workers that have the API keys of all their judges consume this queue.
WITH_KEYS_QUEUE = "tracejudge.with_keys"


def broker_queue(queue: JobQueue) -> str:
    """Names the broker queue for one rubric and tier, which only the workers that can do those jobs consume."""
    return f"tracejudge.{'escalated' if queue.escalated else 'first'}.{queue.rubric}"


def celery_app(settings: Settings) -> Celery:
    app = Celery("tracejudge", set_as_current=False, fixups=[])
    broker = _with_tls_verification(settings.broker.get_secret_value()) if settings.broker else "memory://localhost"
    redis_options = {
        # kombu's default is no timeout, with which a publish can hang for ever.
        "socket_timeout": 5,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        # The prefix keeps our keys apart from those of the user's own Celery workers on the same Redis.
        "global_keyprefix": "tracejudge:",
    }
    app.conf.update(
        # Unlike `broker_url`, these two are not overridden by the variable CELERY_BROKER_URL.
        broker_read_url=broker,
        broker_write_url=broker,
        broker_transport_options=redis_options if settings.broker else {"polling_interval": 0.02},
        broker_connection_max_retries=None,
        task_default_queue=ANY_WORKER_QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        # Prefetching is unlimited, since the dispatcher sends only what the workers can start.
        worker_prefetch_multiplier=0,
    )
    return app


def _with_tls_verification(url: str) -> str:
    """Turns on TLS certificate verification, which kombu leaves off, unless the URL has its own setting for it."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required"} | dict(parse_qsl(parts.query))
    return parts._replace(query=urlencode(options)).geturl()
