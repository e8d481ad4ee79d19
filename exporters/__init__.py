"""Verdicts, metrics and alerts out."""
