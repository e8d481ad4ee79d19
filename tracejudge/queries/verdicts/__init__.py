"""Queries about single verdicts, traces and conversations, and lists of them."""
