"""Traces in: receive, pull, read files, assemble and sample."""
