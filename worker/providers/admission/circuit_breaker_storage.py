"""Loads and saves the judges' gates, and alerts when a judge is paused or comes back."""

from dataclasses import asdict

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.providers import circuit_breakers
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.providers.admission.circuit_breaker import CircuitBreaker
from worker.providers.identity import Identity


class CircuitBreakerStorage:
    """Lives for one transaction, which holds `spend.LOCK`. A healthy gate with no rate limit is never written."""

    def __init__(self, connection: Connection, settings: Settings, now: float) -> None:
        self._connection, self._settings, self._now = connection, settings, now
        self._stored = circuit_breakers.load(connection)
        self._gates: dict[str, CircuitBreaker] = {}

    def gate(self, identity: Identity) -> CircuitBreaker:
        if identity.gate not in self._gates:
            self._gates[identity.gate] = CircuitBreaker(
                **self._stored.setdefault(identity.gate, asdict(CircuitBreaker(identity.name)))
            )
        return self._gates[identity.gate]

    def forget_replaced(self, in_use: set[str]) -> None:
        """Ends the pauses and outages of keys, models and addresses that are no longer configured."""
        for other in self._stored.keys() - in_use - self._gates.keys():
            gate = CircuitBreaker(**self._stored[other])
            if gate.alerted or gate.is_closed:
                resolve_alert(self._connection, self._settings, _alert_key(other), self._now)
                circuit_breakers.remove(self._connection, other)

    def save(self) -> None:
        for gate_id, gate in self._gates.items():
            if gate.paused_at is not None and not gate.alerted:
                detail = f"Its work is kept, and it is tried again every minute. {gate.explanation}"
                title = f"The judge {gate.name} is paused"
                raise_alert(self._connection, self._settings, _alert_key(gate_id), title, detail, self._now)
                gate.alerted = True
            elif gate.alerted and not gate.trouble:
                resolve_alert(self._connection, self._settings, _alert_key(gate_id), self._now)
                gate.alerted = False
            if (state := asdict(gate)) != self._stored[gate_id]:
                circuit_breakers.put(self._connection, gate_id, state)


def _alert_key(gate_id: str) -> str:
    return f"judge_paused:{gate_id}"
