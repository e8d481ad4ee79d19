"""Judges live LLM and agent traffic from OpenTelemetry traces."""
