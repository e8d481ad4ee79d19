"""Tables of waiting work: jobs, deliveries, in-line spans and the schedule."""
