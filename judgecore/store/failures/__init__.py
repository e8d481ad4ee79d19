"""Stores failing verdicts, and the failure modes into which they are sorted."""
