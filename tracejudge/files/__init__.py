"""Reads the files that users give to the commands and to the Python API."""
