"""Sends OTLP requests over HTTP or gRPC, and waits for the acknowledgment."""
