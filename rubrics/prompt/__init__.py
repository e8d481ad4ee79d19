"""Writes the prompt that a judge is sent, and reads its reply."""
