"""The distilled judge is a linear model, trained on strong verdicts and labels, that judges easy traces for free."""
