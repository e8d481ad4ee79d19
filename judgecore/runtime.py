"""Tunes the garbage collector."""

import gc


def collect_garbage_rarely() -> None:
    """Raises the threshold, since a batch makes thousands of short-lived objects and the default is 700."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
