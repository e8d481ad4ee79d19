"""Queries about the traffic as a whole: pass rates, failure modes and their changes."""
