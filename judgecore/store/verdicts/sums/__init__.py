"""Sums of verdicts, from which rates are read without going through the verdicts themselves."""
