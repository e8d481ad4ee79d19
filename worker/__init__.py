"""Turns a sampled trace into a verdict per rubric, and runs the scheduled jobs."""
