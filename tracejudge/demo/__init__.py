"""`demo`: the whole pipeline on a sample agent."""
