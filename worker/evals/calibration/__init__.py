"""Measures the judges against people's labels."""
