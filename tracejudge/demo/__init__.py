"""Runs the whole pipeline on a sample agent, for `demo`."""
