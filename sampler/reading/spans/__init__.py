"""Reads a single span in any dialect, which is the set of attribute keys that an instrumentation uses."""
