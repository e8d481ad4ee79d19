"""Watches the figures, and alerts when they really move."""
