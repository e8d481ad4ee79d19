"""Typed records for the commands and the console to show. Nothing here prints."""
