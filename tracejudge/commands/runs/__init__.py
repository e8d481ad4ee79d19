"""The work of the longer commands. It is imported only when one runs, so that the others start quickly."""
