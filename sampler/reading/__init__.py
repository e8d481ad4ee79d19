"""Reads spans of any dialect: a cheap pre-scan of all traffic, and a full transcript of each sampled trace."""

from sampler.reading.prescan import PartialPrescan, Prescan, combine, prescan_part
from sampler.reading.transcript.trace import read_trace

__all__ = ["PartialPrescan", "Prescan", "combine", "prescan_part", "read_trace"]
