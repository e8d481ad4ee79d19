"""Formats records as terminal text, tables and JUnit XML. Nothing here reads the database."""
