"""Builds the transcript that judges are shown from all of a trace's spans."""
