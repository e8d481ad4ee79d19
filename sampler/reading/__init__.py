"""Reads spans of any dialect: a cheap glance at all traffic, and a whole transcript for what is sampled."""

from sampler.reading.prescan import PartialPrescan, Prescan, combine, prescan_part
from sampler.reading.transcript.trace import read_trace

__all__ = ["PartialPrescan", "Prescan", "combine", "prescan_part", "read_trace"]
