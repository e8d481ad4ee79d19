"""Shifts the wall clock of a Python process that has this folder on its PYTHONPATH, by the seconds in a shared file."""

import mmap
import os
import time
from pathlib import Path

with Path(os.environ["FAULTS_CLOCK_FILE"]).open("rb") as _file:
    _offset = memoryview(mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)).cast("q")

_real_time, _real_time_ns = time.time, time.time_ns
time.time = lambda: _real_time() + _offset[0]
time.time_ns = lambda: _real_time_ns() + _offset[0] * 10**9
