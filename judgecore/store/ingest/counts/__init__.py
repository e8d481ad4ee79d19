"""Counts of the traffic that arrived, by hour, segment and service, whether or not it was sampled."""
