"""Judging data sets in place of live traffic: `gate`, `compare` and `calibrate`."""
