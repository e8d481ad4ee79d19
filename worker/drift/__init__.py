"""Detects drift, which is a real change in a pass rate, finds its cause and raises the alert."""
