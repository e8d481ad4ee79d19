"""A linear model, learned from strong verdicts and people's labels, that answers the easy traces for nothing."""
