"""What one span says, in any instrumentation's dialect."""
