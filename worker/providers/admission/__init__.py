"""Decides whether a model call may be made now: rate limits, outages, concurrency and cached replies."""
