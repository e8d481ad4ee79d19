"""How a transcript becomes a verdict: the cheap tier, escalation, and the strong tier."""
