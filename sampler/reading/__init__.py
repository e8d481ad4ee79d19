"""Reads spans of any dialect: a cheap glance at all traffic, and a whole transcript for what is sampled."""

from sampler.reading.prescan import Glance, Outlook, combine, glance
from sampler.reading.transcript.trace import read_trace

__all__ = ["Glance", "Outlook", "combine", "glance", "read_trace"]
