"""Holds the turns of a conversation until it is idle, and decides whether it is sampled."""
