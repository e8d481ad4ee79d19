"""Decodes OTLP requests, and splits them by trace."""
