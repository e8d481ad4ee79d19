"""Decides whether a model call may be made now: rate limits, outages, the daily cap, concurrency and cached replies."""
