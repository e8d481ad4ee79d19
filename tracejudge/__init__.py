"""Judges live LLM and agent traffic from OpenTelemetry traces. `gate` and `compare` do the same for test suites."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracejudge.api import Comparison, GateResult, UserError, compare, gate

__all__ = ["Comparison", "GateResult", "UserError", "compare", "gate"]


def __getattr__(name: str) -> object:
    """Loads the API on first use, since every command starts by importing this package."""
    if name not in __all__:
        raise AttributeError(f"module 'tracejudge' has no attribute {name!r}")
    import tracejudge.api

    return getattr(tracejudge.api, name)
