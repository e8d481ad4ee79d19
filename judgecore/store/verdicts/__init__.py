"""Tables of verdicts, their hourly sums and their search index."""
