"""Compares two runs over the same items."""

from scipy.special import bdtr


def p_value_of_drop(worse: int, better: int) -> float:
    """McNemar's exact test, one-sided: how often coin tosses would split the changed items this badly."""
    return float(bdtr(better, worse + better, 0.5))
