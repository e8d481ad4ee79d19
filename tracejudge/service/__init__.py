"""Runs the roles of `serve` together in one process."""

from enum import StrEnum


class Role(StrEnum):
    SAMPLER = "sampler"
    WORKER = "worker"
    SCHEDULER = "scheduler"
    CONSOLE = "console"
