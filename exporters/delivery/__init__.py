"""Moves items from the outbox to the sinks, with retries."""
