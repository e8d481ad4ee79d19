"""Sends verdicts, forwarded spans, metrics and alerts to other systems."""
