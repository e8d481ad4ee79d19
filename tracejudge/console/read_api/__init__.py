"""The read API, which serves the records that the commands print with `--json`."""
