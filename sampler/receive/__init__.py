"""The OTLP receivers."""
