"""Loads and saves the judges' circuit breakers, and alerts when a judge is paused or comes back."""

from dataclasses import asdict

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.providers import circuit_breakers
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.providers.admission.circuit_breaker import CircuitBreaker
from worker.providers.identity import Identity


class CircuitBreakerStorage:
    """Lives for one transaction, which holds `spend.LOCK`. Only the breakers that changed are written."""

    def __init__(self, connection: Connection, settings: Settings, now: float) -> None:
        self._connection, self._settings, self._now = connection, settings, now
        self._stored = circuit_breakers.load(connection)
        self._breakers: dict[str, CircuitBreaker] = {}

    def get(self, identity: Identity) -> CircuitBreaker:
        if identity.breaker not in self._breakers:
            state = self._stored.setdefault(identity.breaker, asdict(CircuitBreaker(identity.name)))
            self._breakers[identity.breaker] = CircuitBreaker(**state)
        return self._breakers[identity.breaker]

    def forget_replaced(self, in_use: set[str]) -> None:
        """Ends the pauses and outages of keys, models and addresses that are no longer configured."""
        for other in self._stored.keys() - in_use - self._breakers.keys():
            breaker = CircuitBreaker(**self._stored[other])
            if breaker.alerted or breaker.is_open:
                resolve_alert(self._connection, self._settings, _alert_key(other), self._now)
                circuit_breakers.remove(self._connection, other)

    def save(self) -> None:
        for breaker_id, breaker in self._breakers.items():
            if breaker.paused_at is not None and not breaker.alerted:
                detail = f"Its work is kept, and it is tried again every minute. {breaker.explanation}"
                title = f"The judge {breaker.name} is paused"
                raise_alert(self._connection, self._settings, _alert_key(breaker_id), title, detail, self._now)
                breaker.alerted = True
            elif breaker.alerted and not breaker.trouble:
                resolve_alert(self._connection, self._settings, _alert_key(breaker_id), self._now)
                breaker.alerted = False
            if (state := asdict(breaker)) != self._stored[breaker_id]:
                circuit_breakers.put(self._connection, breaker_id, state)


def _alert_key(breaker_id: str) -> str:
    return f"judge_paused:{breaker_id}"
