"""Reads the values that spans hold: chat messages, streamed replies and tool results."""
