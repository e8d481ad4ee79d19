"""Interpreter settings for processes that run for long."""

import gc


def collect_garbage_rarely() -> None:
    """A batch makes thousands of short-lived objects, which by default set off a collection every 700."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
