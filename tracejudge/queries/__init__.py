"""Reads the database and returns typed records, for the commands and the console. Nothing here prints."""
