"""Decides when a trace is complete and whether it is sampled, and stores the sampled ones."""
