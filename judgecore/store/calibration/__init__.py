"""Tables of people's labels, calibrations and distilled judges."""
