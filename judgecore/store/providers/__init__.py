"""Tables about model calls: spend, cached replies, batches and circuit breakers."""
