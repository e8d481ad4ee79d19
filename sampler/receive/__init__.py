"""Receives OTLP requests over HTTP and gRPC, and stores their spans in the buffer."""
