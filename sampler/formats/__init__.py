"""Converts each backend's own span format to OTLP, both for files and for pulling."""
